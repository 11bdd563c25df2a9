/* The allocator on the Vulkan example, under real shaders. It prints a line for each scenario, and
 * stops at the first that fails. */
#include "kernel.h"
#include "state.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <tallyheap/allocator.h>
#include <tallyheap/streams.h>

enum { MIB = 1 << 20, PAGE = 2 * MIB, SAMPLE = 1024 };

static const char *shader_path, *scenario;
static uint32_t device_index;
static vulkan *backend;
static tally_backend table;
static tally_device device;
static tally_allocator *heap;
static kernel shader;

static void require(bool holds, const char *why) {
    if (!holds) {
        printf("failed   %s: %s\n", scenario, why);
        fflush(stdout);
        _Exit(1); /* other threads may be in the driver */
    }
}

static void must(tally_status status) {
    require(status == TALLY_OK, tally_last_error());
}

#define CALL(callback, ...) must(table.callback(table.context, __VA_ARGS__))

static void open_device(uint64_t capacity, uint64_t more_flags) {
    must(vulkan_open(device_index, capacity, &backend));
    table = *vulkan_table(backend);
    table.flags |= more_flags;
    must(tally_device_open(&table, &device));
    must(tally_default_allocator(device, &heap));
    must(kernel_load(backend, shader_path, &shader));
}

/* Gives `why_skipped` back. */
static const char *close_device(const char *why_skipped) {
    must(tally_verify(heap));
    must(tally_trim(heap));
    require(backend->used == 0, "memory is held after a trim");
    kernel_unload(&shader);
    must(tally_device_close(device));
    return why_skipped;
}

typedef struct block {
    void *pointer;
    uint64_t address;
    uint32_t size;
} block;

static tally_status try_to_take(uint32_t size, tally_stream stream, block *taken) {
    tally_location place = TALLY_INIT(tally_location);
    void *pointer = NULL;
    TRY(tally_alloc(heap, size, 0, stream, &pointer));
    must(tally_locate(heap, pointer, &place));
    *taken = (block){pointer, place.region + place.offset, size};
    return TALLY_OK;
}

static block take(uint32_t size, tally_stream stream) {
    block taken = {0};
    must(try_to_take(size, stream, &taken));
    return taken;
}

static void give(block taken) {
    must(tally_free(heap, taken.pointer));
}

static tally_stream make_stream(void) {
    tally_stream stream = NULL;
    CALL(stream_create, &stream);
    return stream;
}

/* Each word gets a value of its own, so that pages in the wrong place show. */
static void write_ramp(tally_stream stream, block target, uint32_t base) {
    const kernel_arguments ramp = {target.address, target.address, target.size / 4, 0, 1, base};
    must(kernel_launch(&shader, stream, ramp));
}

static void copy_words(tally_stream stream, uint64_t target, uint64_t source, uint32_t size) {
    must(kernel_launch(&shader, stream, (kernel_arguments){target, source, size / 4, 1, 0, 0}));
}

static void expect_ramp(tally_stream stream, uint64_t address, uint32_t size, uint32_t base,
                        const char *otherwise) {
    uint32_t *words = malloc(size);
    require(words != NULL, "the host has no memory");
    CALL(read, stream, words, address, size);
    for (uint32_t i = 0; i < size / 4; i++)
        require(words[i] == base + i, otherwise);
    free(words);
}

/* ---- Stitching ---- */

enum { HOLES = 3, STITCH_CAPACITY = 3 * HOLES * PAGE, LARGE_BASE = 100 << 24 };

typedef struct stitch {
    block kept[HOLES], witness, large;
} stitch;

/* Fills the device, has shaders read every other block, and makes one block of those at once. */
static stitch start_stitch(void) {
    stitch made = {.witness = take(HOLES * PAGE, NULL)};
    block doomed[HOLES];
    for (uint32_t i = 0; i < HOLES; i++) {
        write_ramp(NULL, doomed[i] = take(PAGE, NULL), i * PAGE / 4);
        write_ramp(NULL, made.kept[i] = take(PAGE, NULL), (i + 1) << 24);
    }
    for (uint32_t i = 0; i < HOLES; i++) {
        copy_words(NULL, made.witness.address + (uint64_t)i * PAGE, doomed[i].address, PAGE);
        give(doomed[i]);
    }
    made.large = take(HOLES * PAGE, NULL);
    write_ramp(NULL, made.large, LARGE_BASE);
    return made;
}

static void finish_stitch(stitch made) {
    expect_ramp(NULL, made.large.address, made.large.size, LARGE_BASE, "the new block is wrong");
    expect_ramp(NULL, made.witness.address, made.witness.size, 0, "a freed block was read wrong");
    for (uint32_t i = 0; i < HOLES; i++) {
        expect_ramp(NULL, made.kept[i].address, PAGE, (i + 1) << 24, "a live block is wrong");
        give(made.kept[i]);
    }
    give(made.large);
    give(made.witness);
}

static const char *stitch_with(uint64_t more_flags) {
    open_device(STITCH_CAPACITY, more_flags);
    if (table.reserve == NULL)
        return close_device("no sparse buffers");
    finish_stitch(start_stitch());
    return close_device(NULL);
}

static const char *stitching(void) {
    return stitch_with(0);
}

static const char *stitching_behind_handles(void) {
    return stitch_with(TALLY_BACKEND_HANDLES | TALLY_BACKEND_HANDLE_OFFSETS);
}

/* Holds back all later binds and batches until the host signals `gate`. Nothing else is running. */
static void close_gate(timeline *gate) {
    must(timeline_create(backend, backend->bind_queue, gate));
    const VkSemaphoreSubmitInfo wait = {.sType = VK_STRUCTURE_TYPE_SEMAPHORE_SUBMIT_INFO,
                                        .semaphore = gate->semaphore,
                                        .value = 1,
                                        .stageMask = VK_PIPELINE_STAGE_2_ALL_COMMANDS_BIT};
    VkSemaphoreSubmitInfo signal = wait;
    signal.semaphore = backend->binds.semaphore;
    signal.value = ++backend->binds.submitted;
    const VkSubmitInfo2 info = {.sType = VK_STRUCTURE_TYPE_SUBMIT_INFO_2,
                                .waitSemaphoreInfoCount = 1,
                                .pWaitSemaphoreInfos = &wait,
                                .signalSemaphoreInfoCount = 1,
                                .pSignalSemaphoreInfos = &signal};
    must(VULKAN_CALL(vkQueueSubmit2, backend->queues[0].handle, 1, &info, VK_NULL_HANDLE));
}

static bool is_done(void *event) {
    int32_t done = 0;
    CALL(event_query, event, &done);
    return done;
}

/* Any wait of the host's would hang here. It also tests events where there is only one queue. */
static const char *stitching_on_a_stopped_device(void) {
    open_device(STITCH_CAPACITY, 0);
    if ((table.flags & TALLY_BACKEND_ALIASING) == 0)
        return close_device("without aliasing, a stitch waits");
    timeline gate = {0};
    void *event = NULL;
    close_gate(&gate);
    const stitch made = start_stitch();
    must(vulkan_submit(backend, heap));
    CALL(event_create, &event);
    CALL(event_record, event, NULL);
    require(!is_done(event), "an event is done before its work has started");

    const VkSemaphoreSignalInfo opening = {
        .sType = VK_STRUCTURE_TYPE_SEMAPHORE_SIGNAL_INFO, .semaphore = gate.semaphore, .value = 1};
    must(VULKAN_CALL(vkSignalSemaphore, backend->device, &opening));
    CALL(event_synchronize, event);
    require(is_done(event), "an event is not done after the wait for it");
    CALL(event_destroy, event);
    finish_stitch(made);
    vkDestroySemaphore(backend->device, gate.semaphore, NULL);
    return close_device(NULL);
}

/* ---- Work that is recorded but not yet submitted ---- */

/* One stream has yet to read a freed block, and only that memory can serve the other. */
static const char *unsubmitted_work(void) {
    open_device(2 * PAGE, 0);
    tally_stream first = make_stream();
    tally_stream second = make_stream();
    const block witness = take(PAGE, first);
    const block source = take(PAGE, first);
    write_ramp(first, source, 1000);
    copy_words(first, witness.address, source.address, PAGE);
    give(source);

    block again = {0};
    VkCommandBuffer commands = VK_NULL_HANDLE;
    tally_oom oom = TALLY_INIT(tally_oom);
    must(vulkan_begin(backend, second, &commands));
    require(try_to_take(PAGE, second, &again) == TALLY_ERROR_OUT_OF_MEMORY,
            "a thread that cannot drain got memory from under recorded work");
    must(tally_last_oom(&oom));
    require(oom.verdict == TALLY_OOM_PENDING, tally_last_error());
    vulkan_end(backend, second);

    again = take(PAGE, second);
    write_ramp(second, again, 2000);
    expect_ramp(second, again.address, PAGE, 2000, "the reused block is wrong");
    expect_ramp(first, witness.address, PAGE, 1000, "the freed block was read wrong");
    give(again);
    give(witness);
    return close_device(NULL);
}

static const char *guard(void) {
    enum { SIZE = 1001 };
    open_device(0, 0);
    tally_allocator *guarded = NULL;
    void *pointer = NULL;
    must(tally_guard_create(heap, &guarded));
    must(tally_alloc(guarded, SIZE, 0, NULL, &pointer));
    write_ramp(NULL, (block){pointer, (uintptr_t)pointer, SIZE + 3}, 0);
    require(tally_free(guarded, pointer) == TALLY_ERROR_CORRUPT, "an overrun went unseen");
    require(strstr(tally_last_error(), "byte 1001 of") != NULL, tally_last_error());
    must(tally_free(guarded, pointer));
    must(tally_allocator_destroy(guarded));
    return close_device(NULL);
}

/* ---- Threads that compete for a small device ---- */

enum { THREADS = 4, SLOTS = 3, STEPS = 60, LARGEST = 4 * MIB };

/* A block's last words are copied to a journal just before its free, and are read only at the end,
 * so most memory is freed under work that is not yet submitted. */
static void *churn(void *argument) {
    unsigned seed = *(unsigned *)argument;
    const uint32_t own_base = seed << 28;
    tally_stream stream = make_stream();
    const block journal = take(STEPS * SAMPLE, stream);
    block slots[SLOTS] = {0};
    uint32_t bases[SLOTS] = {0};
    uint32_t expected[STEPS];
    uint64_t entries = 0;
    for (uint32_t step = 0; step < STEPS + SLOTS; step++) {
        block *slot = &slots[step % SLOTS];
        if (slot->pointer != NULL) {
            const uint32_t skipped = slot->size - SAMPLE;
            copy_words(stream, journal.address + entries * SAMPLE, slot->address + skipped, SAMPLE);
            expected[entries++] = bases[step % SLOTS] + skipped / 4;
            give(*slot);
            slot->pointer = NULL;
        }
        const uint32_t size = SAMPLE * (1 + (uint32_t)rand_r(&seed) % (LARGEST / SAMPLE));
        const tally_status status =
            step < STEPS ? try_to_take(size, stream, slot) : TALLY_ERROR_OUT_OF_MEMORY;
        if (status != TALLY_ERROR_OUT_OF_MEMORY) {
            must(status);
            write_ramp(stream, *slot, bases[step % SLOTS] = own_base + (step << 20));
        }
        must(step % 16 == 15 ? vulkan_submit(backend, heap) : TALLY_OK);
    }
    require(entries > 0, "no block was ever served");
    for (uint64_t i = 0; i < entries; i++)
        expect_ramp(stream, journal.address + i * SAMPLE, SAMPLE, expected[i], "a block was wrong");
    give(journal);
    must(tally_retire_stream(heap, stream));
    CALL(stream_destroy, stream);
    return NULL;
}

static const char *threads(void) {
    pthread_t running[THREADS];
    unsigned seeds[THREADS];
    open_device(THREADS * SLOTS * LARGEST * 2 / 3, 0);
    for (unsigned i = 0; i < THREADS; i++) {
        seeds[i] = i + 1;
        require(pthread_create(&running[i], NULL, churn, &seeds[i]) == 0, "no thread");
    }
    for (unsigned i = 0; i < THREADS; i++)
        pthread_join(running[i], NULL);
    return close_device(NULL);
}

/* ---- Calls that fail ---- */

/* At most one call fails, so a second try must succeed. */
#define TWICE(call) must((call) == TALLY_OK ? TALLY_OK : (call))

static void fill_and_read(const char *options) {
    void *pointer = NULL;
    uint8_t byte = 0;
    TWICE(tally_configure(heap, options));
    TWICE(tally_alloc(heap, PAGE, 0, NULL, &pointer));
    TWICE(table.fill(backend, NULL, (uintptr_t)pointer, 7, PAGE));
    TWICE(table.read(backend, NULL, &byte, (uintptr_t)pointer + PAGE - 1, 1));
    require(byte == 7, "work was lost");
    must(tally_free(heap, pointer));
    TWICE(tally_trim(heap));
    require(backend->used == 0, "memory was lost");
}

/* The validation layers report whatever is left when the device goes. */
static const char *failures(void) {
    int (*fail_call)(int) = __extension__(int (*)(int)) dlsym(RTLD_DEFAULT, "card_fail_call");
    if (fail_call == NULL)
        return "only the tests' card can make calls fail";
    int nth = 0;
    do {
        fail_call(++nth);
        TWICE(vulkan_open(device_index, 0, &backend));
        table = *vulkan_table(backend);
        must(tally_device_open(&table, &device));
        must(tally_default_allocator(device, &heap));
        fill_and_read("virtual_memory:True");
        fill_and_read("virtual_memory:False");
        must(tally_device_close(device));
    } while (fail_call(0) == 0);
    require(nth > 1, "no call failed");
    return NULL;
}

int main(int argc, char **argv) {
    static const struct {
        const char *name;
        const char *(*run)(void); /* gives the reason if it was skipped */
    } scenarios[] = {{"stitching", stitching},
                     {"stitching-behind-handles", stitching_behind_handles},
                     {"stitching-on-a-stopped-device", stitching_on_a_stopped_device},
                     {"unsubmitted-work", unsubmitted_work},
                     {"guard", guard},
                     {"threads", threads},
                     {"failures", failures}};
    if (argc < 3) {
        fputs("Usage: vulkan_scenarios KERNEL.spv DEVICE_INDEX [SCENARIO...]\n", stderr);
        return 2;
    }
    shader_path = argv[1];
    device_index = (uint32_t)strtoul(argv[2], NULL, 10);
    for (size_t i = 0; i < sizeof scenarios / sizeof scenarios[0]; i++) {
        scenario = scenarios[i].name;
        bool is_chosen = argc == 3;
        for (int word = 3; word < argc; word++)
            is_chosen |= strcmp(argv[word], scenario) == 0;
        if (!is_chosen)
            continue;
        const char *why_skipped = scenarios[i].run();
        if (why_skipped != NULL)
            printf("skipped  %s: %s\n", scenario, why_skipped);
        else
            printf("passed   %s\n", scenario);
        fflush(stdout);
    }
    return 0;
}
