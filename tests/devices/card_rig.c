#include "card_rig.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

const card_setup cuda = {"cuda", "libcuda.so.1", true, 0, 999};
const card_setup cuda_plain = {"cuda", "libcuda.so.1", false, 0, 999};
const card_setup ascend = {"ascend", "libacl_rt.so", true, 32, 507899};
const card_setup ascend_plain = {"ascend", "libacl_rt.so", false, 32, 507899};
const card_setup hip = {"hip", "libamdhip64.so.6", true, 0, 999};
const card_setup hip_plain = {"hip", "libamdhip64.so.6", false, 0, 999};

card_rig card;
static _Atomic int64_t corruptions;

int run_each_in_a_child(const struct CMUnitTest *tests, size_t count, const char *part) {
    int failures = 0;
    for (size_t i = 0; i < count; i++) {
        if (part != NULL && strstr(tests[i].name, part) == NULL)
            continue;
        fflush(NULL);
        const pid_t child = fork();
        require(child >= 0);
        if (child == 0)
            exit(_cmocka_run_group_tests(tests[i].name, &tests[i], 1, NULL, NULL));
        int status = 0;
        require(waitpid(child, &status, 0) == child);
        if (status != 0) {
            fprintf(stderr, "FAILED: %s\n", tests[i].name);
            failures++;
        }
    }
    return failures > 0;
}

static void look_up(const char *name, void *slot) {
    void *address = dlsym(card.library, name);
    require(address != NULL);
    memcpy(slot, &address, sizeof address);
}

/* The backend then finds the library by its name, since it is loaded. */
int load_standin(void **state) {
    char path[4096];
    require(setenv("TALLYHEAP_BOARD", "off", 1) == 0);
    card.setup = *state;
    snprintf(path, sizeof path, "%s/%s", STANDIN_FOLDER, card.setup->library);
    card.library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    require(card.library != NULL);
#define LOOK_UP(result, name, ...) look_up(#name, &card.name);
    STANDIN_CONTROLS(LOOK_UP)
    card.standin_reset();
    return 0;
}

tally_status find_card(const char *suffix, tally_device *device) {
    char name[32];
    snprintf(name, sizeof name, "%s%s", card.setup->kind, suffix);
    return tally_device_find(name, device);
}

tally_allocator *new_pool(tally_device device, const char *options) {
    char all[256];
    snprintf(all, sizeof all, "%s,%s", card.setup == &hip ? "virtual_memory:True" : "",
             options != NULL ? options : "");
    tally_allocator *pool = NULL;
    assert_ok(tally_pool_create(device, all, &pool));
    return pool;
}

static void open_rig(const char *suffix, int64_t capacity, const char *options) {
    card.standin_reset();
    card.standin_set("capacity", capacity);
    card.standin_set("stalled", 1);
    /* On HIP the option decides. */
    card.standin_set("virtual_memory", card.setup->has_virtual_memory || card.setup == &hip_plain);
    if (card.setting != NULL)
        card.standin_set(card.setting, card.setting_value);
    card.standin_use_device(0);
    card.s1 = card.standin_stream_create(false);
    card.s2 = card.standin_stream_create(false);
    assert_ok(find_card(suffix, &card.device));
    card.pool = new_pool(card.device, options);
}

void card_open(int64_t capacity, const char *options) {
    card.is_pinned = false;
    open_rig("", capacity, options);
}

void card_open_pinned(int64_t capacity, const char *options) {
    card.is_pinned = true;
    open_rig("-pinned", capacity, options);
}

int64_t count_of(const char *name) {
    return card.standin_get(name);
}

void card_verify(void) {
    assert_string_equal(card.standin_first_violation(), "");
    assert_ok(tally_verify(card.pool));
    assert_is(committed_of(card.pool), count_of(card.is_pinned ? "pinned_bytes" : "used_bytes"));
}

void card_close(void) {
    card_verify();
    /* The trim comes first, so that it meets whatever work is still queued. */
    assert_ok(tally_trim(card.pool));
    card.standin_run_all();
    assert_is(take_corruptions(), 0);
    assert_is(committed_of(card.pool), 0);
    card_verify();
    assert_ok(tally_allocator_destroy(card.pool));
    assert_ok(tally_device_close(card.device));
    assert_is(count_of("reserved_bytes"), 0);
    assert_is(count_of("live_events"), 0);
    assert_is(count_of("context_references"), 0);
    assert_is(count_of("captured_records") - card.own_captured_records, 0);
    assert_string_equal(card.standin_first_violation(), "");
}

int64_t unpadded(int64_t size) {
    return size - (card.is_pinned ? 0 : card.setup->padding);
}

void *alloc_on(tally_stream stream, int64_t padded_size) {
    void *block = NULL;
    require_ok(tally_alloc(card.pool, (uint64_t)unpadded(padded_size), 0, stream, &block));
    return block;
}

tally_stream stream_on_device(int device) {
    card.standin_use_device(device);
    tally_stream stream = card.standin_stream_create(false);
    card.standin_use_device(0);
    return stream;
}

void finish(tally_stream stream) {
    require(card.standin_run(stream, UINT64_MAX) == 0);
}

/* Kernels touch the two ends of a block and the multiples of a stride between, which keeps them
 * quick. An extent keeps those multiples wherever it is mapped, so blocks that overlap meet. */
static uint64_t next_sample(const void *memory, uint64_t size, uint64_t offset) {
    const uint64_t stride = size <= MIB ? 512 : 32 * KIB;
    const uint64_t next = offset + stride - ((uintptr_t)memory + offset) % stride;
    const uint64_t last = size / 8 * 8 - 8;
    return offset == last ? size : next < last ? next : last;
}

static void write_kernel(void *memory, uint64_t size, const void *pattern) {
    for (uint64_t at = 0; at < size; at = next_sample(memory, size, at))
        memcpy((char *)memory + at, pattern, 8);
}

static void check_kernel(void *memory, uint64_t size, const void *pattern) {
    bool is_intact = true;
    for (uint64_t at = 0; at < size; at = next_sample(memory, size, at))
        is_intact &= memcmp((char *)memory + at, pattern, 8) == 0;
    corruptions += !is_intact;
}

void queue_write(tally_stream stream, void *block, int64_t size, uint64_t pattern) {
    require(card.standin_launch(stream, write_kernel, block, (uint64_t)size, &pattern, 8) == 0);
}

void queue_check(tally_stream stream, void *block, int64_t size, uint64_t pattern) {
    require(card.standin_launch(stream, check_kernel, block, (uint64_t)size, &pattern, 8) == 0);
}

static uint64_t new_pattern(void) {
    static _Atomic uint64_t last = UINT64_C(1) << 62;
    return ++last;
}

void *busy_block(tally_stream stream, int64_t size) {
    void *block = alloc_on(stream, size);
    const uint64_t pattern = new_pattern();
    queue_write(stream, block, size, pattern);
    finish(stream);
    queue_check(stream, block, size, pattern);
    return block;
}

void *overwrite_new_block(tally_stream stream, int64_t size) {
    void *block = alloc_on(stream, size);
    queue_write(stream, block, size, new_pattern());
    finish(stream);
    return block;
}

int64_t take_corruptions(void) {
    return atomic_exchange(&corruptions, 0);
}

void run_on_another_thread(void *(*function)(void *), void *argument) {
    pthread_t thread;
    require(pthread_create(&thread, NULL, function, argument) == 0);
    require(pthread_join(thread, NULL) == 0);
}
