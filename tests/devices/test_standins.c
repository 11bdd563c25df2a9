/* The stand-ins refuse what their drivers forbid. Without that, the other tests would prove little.
 * Calls go through the backend's table, with no pool between. */
#include "card_rig.h"

#include <dlfcn.h>
#include <string.h>
#include <tallyheap/backend.h>

static tally_backend table = TALLY_INIT(tally_backend);

#define CALL(callback, ...) table.callback(table.context, __VA_ARGS__)
#define assert_refused(call, reason)                                                               \
    do {                                                                                           \
        const int64_t violations = count_of("violations");                                         \
        assert_int_not_equal(call, 0);                                                             \
        assert_is(count_of("violations"), violations + 1);                                         \
        assert_contains(card.standin_last_violation(), reason);                                    \
    } while (0)

typedef struct mapped {
    uint64_t address, extent;
    unsigned char *bytes;
} mapped;

static void open_table(void) {
    card_open(64 * MIB, NULL);
    card.standin_set("prints", 0);
    assert_ok(tally_device_get_backend(card.device, &table));
}

/* Two pages of memory at the start of eight pages of addresses. */
static mapped open_and_map(void) {
    mapped self = {0};
    open_table();
    assert_ok(CALL(reserve, 8 * PAGE, &self.address));
    assert_ok(CALL(create, 2 * PAGE, &self.extent));
    assert_ok(CALL(map, self.address, 2 * PAGE, self.extent));
    self.bytes = (unsigned char *)self.address;
    return self;
}

static void virtual_memory_has_its_rules(void **state) {
    (void)state;
    const mapped first = open_and_map();
    uint64_t extent = 0;
    assert_refused(CALL(create, PAGE + 512, &extent), "granularity");
    assert_ok(CALL(create, PAGE, &extent));
    assert_refused(CALL(map, first.address + 4 * PAGE + 512, PAGE, extent), "granularity");
    assert_refused(CALL(map, first.address + PAGE, PAGE, extent), "mapped already");
    assert_refused(CALL(map, first.address + 4 * PAGE, 2 * PAGE, extent), "not the extent's");
    assert_refused(CALL(map, first.address + 8 * PAGE, PAGE, extent), "not inside a reservation");
    assert_refused(CALL(unmap, first.address + PAGE, PAGE), "not one whole mapping");
    assert_refused(CALL(unreserve, first.address, 8 * PAGE), "still has mappings");
    assert_refused(CALL(free, first.address, 2 * PAGE), "not an allocation");
    assert_ok(CALL(release, extent, PAGE));
    assert_refused(CALL(release, extent, PAGE), "not an extent");

    assert_ok(CALL(release, first.extent, 2 * PAGE));
    assert_is(count_of("used_bytes"), 2 * PAGE);
    assert_ok(CALL(unmap, first.address, 2 * PAGE));
    assert_is(count_of("used_bytes"), 0);
}

static void work_needs_memory_and_access(void **state) {
    (void)state;
    const mapped first = open_and_map();
    if (card.setup != &ascend)
        assert_refused(CALL(fill, card.s1, first.address, 1, 8), "device 0 has no access");
    assert_ok(CALL(set_access, first.address, 2 * PAGE));
    assert_ok(CALL(fill, card.s1, first.address, 1, 8));
    assert_refused(CALL(fill, card.s1, first.address + 2 * PAGE - 4, 1, 8), "has no memory");
    assert_refused(CALL(unmap, first.address, 2 * PAGE), "queued work still touches");
    card.standin_use_device(1);
    assert_refused(card.standin_launch(NULL, NULL, first.bytes, 8, NULL, 0),
                   "device 1 has no access");
}

static void two_mappings_of_an_extent_share_bytes_where_that_is_allowed(void **state) {
    (void)state;
    const mapped first = open_and_map();
    assert_is((table.flags & TALLY_BACKEND_ALIASING) != 0, card.setup == &cuda);
    if (card.setup != &cuda) {
        assert_refused(CALL(map, first.address + 2 * PAGE, 2 * PAGE, first.extent),
                       "mapped elsewhere");
        return;
    }
    assert_ok(CALL(map, first.address + 2 * PAGE, 2 * PAGE, first.extent));
    assert_ok(CALL(set_access, first.address, 4 * PAGE));
    assert_ok(CALL(fill, card.s1, first.address + 100, 7, 1));
    finish(card.s1);
    assert_is(first.bytes[2 * PAGE + 100], 7);
}

static void only_hips_free_waits_for_queued_work(void **state) {
    (void)state;
    open_table();
    uint64_t address = 0;
    assert_ok(CALL(allocate, PAGE, &address));
    assert_ok(CALL(fill, card.s1, address, 1, 8));
    if (card.setup == &hip_plain)
        assert_ok(CALL(free, address, PAGE));
    else
        assert_refused(CALL(free, address, PAGE), "queued work still touches");
    assert_is(count_of("host_waits"), card.setup == &hip_plain);
}

static void work_runs_only_when_something_asks_for_it(void **state) {
    (void)state;
    open_table();
    unsigned char *bytes = alloc_on(card.s1, 512);
    void *event = card.standin_event_create();
    int32_t done = 1;
    assert_ok(CALL(fill, card.s1, (uintptr_t)bytes, 1, 1));
    assert_ok(CALL(event_record, event, card.s1));
    assert_ok(CALL(event_query, event, &done));
    assert_is(bytes[0] + done, 0);

    card.standin_set("stalled", 0);
    assert_ok(CALL(event_query, event, &done));
    assert_is(done, 0);
    assert_ok(CALL(event_query, event, &done));
    assert_is(bytes[0] + done, 2);

    card.standin_set("lag", 1);
    assert_ok(CALL(fill, card.s1, (uintptr_t)bytes, 2, 1));
    assert_ok(CALL(fill, card.s1, (uintptr_t)bytes, 3, 1));
    assert_is(bytes[0], 2);
}

static void the_legacy_stream_follows_blocking_streams_only(void **state) {
    (void)state;
    open_table();
    unsigned char *bytes = alloc_on(card.s1, 512);
    assert_ok(CALL(fill, card.s1, (uintptr_t)bytes, 1, 1));
    assert_ok(CALL(fill, PER_THREAD_STREAM, (uintptr_t)bytes + 1, 1, 1));
    unsigned char seen[2];
    assert_ok(CALL(read, NULL, seen, (uintptr_t)bytes, 2));
    assert_is(seen[0], 0);
    assert_is(seen[1], 1);
}

static void assert_capture_is_ruined(void) {
    void *graph = NULL;
    assert_int_not_equal(card.standin_end_capture(card.s1, &graph), 0);
    assert_is(card.standin_begin_capture(card.s1, STANDIN_CAPTURE_GLOBAL), 0);
}

static void a_forbidden_call_ruins_a_capture(void **state) {
    (void)state;
    open_table();
    void *event = card.standin_event_create();
    int32_t done = 0;
    assert_ok(CALL(event_record, event, card.s2));
    assert_is(card.standin_begin_capture(card.s1, STANDIN_CAPTURE_GLOBAL), 0);
    assert_refused(CALL(stream_wait, card.s1, event), "outside its capture");
    assert_capture_is_ruined();

    /* Past the backend, since HIP's keeps such a query from the driver. */
    event = card.standin_event_create();
    assert_is(card.standin_event_record(event, card.s1), 0);
    assert_is(count_of("captured_records"), 1);
    assert_refused(CALL(event_query, event, &done),
                   card.setup == &hip_plain ? "stream is capturing" : "recorded in a capture");
    assert_capture_is_ruined();
}

/* The backend always sets the context and the mode, so this goes around it. */
static void cuda_needs_a_context_and_relaxed_mode(void **state) {
    (void)state;
    int (*allocate)(uint64_t *, size_t) = NULL;
    void *symbol = dlsym(card.library, "cuMemAlloc_v2");
    memcpy(&allocate, &symbol, sizeof symbol);
    uint64_t address = 0;
    card.standin_set("prints", 0);
    assert_is(allocate(&address, 512), 3);
    card.standin_use_device(STANDIN_NO_DEVICE);
    assert_is(allocate(&address, 512), 201);

    open_table();
    assert_is(card.standin_begin_capture(card.s1, STANDIN_CAPTURE_GLOBAL), 0);
    assert_is(allocate(&address, 512), 900);
    assert_capture_is_ruined();
}

static void dead_and_foreign_handles_are_refused(void **state) {
    (void)state;
    open_table();
    void *event = card.standin_event_create();
    assert_is(card.standin_stream_destroy(card.s1), 0);
    assert_refused(card.standin_event_record(event, card.s1), "not a stream");
    card.standin_use_device(1);
    assert_refused(card.standin_event_record(event, NULL), "different devices");
    assert_ok(CALL(event_destroy, event));
    assert_refused(CALL(event_synchronize, event), "not an event");
}

static void without_bytes_the_rules_still_hold(void **state) {
    (void)state;
    open_table();
    card.standin_set("holds_bytes", 0);
    card.standin_set("capacity", 80 * GIB);
    uint64_t address = 0;
    assert_ok(CALL(allocate, 70 * GIB, &address));
    assert_ok(CALL(fill, card.s1, address, 1, 70 * GIB));
    assert_refused(CALL(free, address, 70 * GIB), "queued work still touches");
    finish(card.s1);
    assert_ok(CALL(free, address, 70 * GIB));
}

int main(int argc, char **argv) {
    (void)argc;
    const struct CMUnitTest tests[] = {
        ON_VIRTUAL_MEMORY(virtual_memory_has_its_rules),
        ON_VIRTUAL_MEMORY(work_needs_memory_and_access),
        ON_VIRTUAL_MEMORY(two_mappings_of_an_extent_share_bytes_where_that_is_allowed),
        ON_EACH_VENDOR(only_hips_free_waits_for_queued_work),
        ON_EACH_VENDOR(work_runs_only_when_something_asks_for_it),
        ON_PER_THREAD_CARDS(the_legacy_stream_follows_blocking_streams_only),
        ON_EACH_VENDOR(a_forbidden_call_ruins_a_capture),
        ON(cuda, cuda_needs_a_context_and_relaxed_mode),
        ON_EACH_VENDOR(dead_and_foreign_handles_are_refused),
        ON(cuda, without_bytes_the_rules_still_hold),
    };
    return run_apart(tests, argv);
}
