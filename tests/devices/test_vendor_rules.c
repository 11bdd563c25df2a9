/* What only CANN or only ROCm refuses. The stand-ins name the source of each rule. */
#include "card_rig.h"

#include <dlfcn.h>
#include <string.h>
#include <tallyheap/backend.h>
#include <tallyheap/totals.h>

#define BLOCK (16 * MIB)

static void open_with(const char *setting, int64_t value, int64_t capacity, const char *options) {
    card.setting = setting;
    card.setting_value = value;
    card_open(capacity, options);
}

static tally_device add_peer(const char *suffix) {
    tally_device peer = 0;
    assert_ok(find_card(suffix, &peer));
    assert_ok(tally_enable_peer_access(card.device, peer));
    return peer;
}

static void use_from_device(int device, void *block) {
    tally_stream visitor = stream_on_device(device);
    queue_write(visitor, block, BLOCK, 5);
    finish(visitor);
}

static void several_peers_get_access(void **state) {
    (void)state;
    open_with("devices", 3, 64 * MIB, NULL);
    void *blocks[2] = {alloc_on(card.s1, BLOCK)};
    const tally_device peers[] = {add_peer(":1"), add_peer(":2")};
    blocks[1] = alloc_on(card.s1, BLOCK);
    for (int i = 0; i < 2; i++) {
        use_from_device(i + 1, blocks[0]);
        use_from_device(i + 1, blocks[1]);
        assert_ok(tally_device_close(peers[i]));
    }
    free_all(card.pool, blocks, 2);
    card_close();
}

static void access_goes_to_the_chip_that_was_meant_when_some_are_hidden(void **state) {
    (void)state;
    open_with("hidden_devices", 1, 64 * MIB, NULL);
    const tally_device peer = add_peer(":1");
    void *block = alloc_on(card.s1, BLOCK);
    use_from_device(1, block);
    assert_ok(tally_free(card.pool, block));
    assert_ok(tally_device_close(peer));
    card_close();
}

static void a_driver_without_rights_per_mapping_still_allocates(void **state) {
    (void)state;
    open_with("grants", 0, 64 * MIB, NULL);
    const tally_device peer = add_peer(":1");
    assert_ok(tally_free(card.pool, busy_block(card.s1, BLOCK)));
    assert_ok(tally_device_close(peer));
    card_close();
}

static void no_reservation_is_larger_than_the_chip_allows(void **state) {
    (void)state;
    const int64_t capacities[] = {96 * GIB, 144 * GIB};
    for (size_t i = 0; i < COUNT_OF(capacities); i++) {
        open_with("holds_bytes", 0, capacities[i], NULL);
        void *blocks[] = {alloc_on(card.s1, 40 * GIB), alloc_on(card.s1, 50 * GIB)};
        free_all(card.pool, blocks, 2);
        assert_ok(tally_trim(card.pool));
        assert_ok(tally_free(card.pool, alloc_on(card.s1, capacities[i] - GIB)));
        card_close();
    }
}

static void a_chip_without_a_uuid_is_named_by_its_number_on_the_host(void **state) {
    (void)state;
    tally_totals totals = TALLY_INIT(tally_totals);
    card.standin_set("early_chip", 1);
    card.standin_set("hidden_devices", 4);
    assert_ok(find_card(":1", &card.device));
    assert_ok(tally_get_totals(card.device, &totals));
    assert_string_equal(totals.identity, "NPU-physical-5");
    assert_ok(tally_device_close(card.device));
}

static void a_chip_that_cannot_capture_hands_memory_between_streams(void **state) {
    (void)state;
    open_with("early_chip", 1, BLOCK, NULL);
    assert_ok(tally_free(card.pool, busy_block(card.s1, BLOCK)));
    assert_ok(tally_free(card.pool, overwrite_new_block(card.s2, BLOCK)));
    card_close();
}

static void an_early_chip_waits_for_another_chips_event(void **state) {
    (void)state;
    card.setting = "early_chip";
    card.setting_value = 1;
    for (int is_pinned = 0; is_pinned < 2; is_pinned++) {
        (is_pinned ? card_open_pinned : card_open)(BLOCK, NULL);
        const tally_device peer = is_pinned ? 0 : add_peer(":1");
        tally_stream visitor = stream_on_device(1);
        void *block = alloc_on(card.s1, BLOCK);
        queue_write(visitor, block, BLOCK, 5);
        finish(visitor);
        queue_check(visitor, block, BLOCK, 5);
        card.standin_use_device(1);
        void *event = card.standin_event_create();
        assert_is(card.standin_event_record(event, visitor), 0);
        assert_ok(tally_free_after(card.pool, block, event));
        assert_is(card.standin_event_destroy(event), 0);
        assert_ok(tally_free(card.pool, overwrite_new_block(card.s1, BLOCK)));
        assert_ok(is_pinned ? TALLY_OK : tally_device_close(peer));
        card_close();
    }
}

static void an_event_without_the_sync_flag_is_refused_by_name(void **state) {
    (void)state;
    card_open(64 * MIB, NULL);
    int (*create)(void **, uint32_t) = NULL;
    void *found = dlsym(card.library, "aclrtCreateEventExWithFlag");
    memcpy(&create, &found, sizeof found);
    void *event = NULL;
    assert_is(create(&event, 2), 0);
    void *block = alloc_on(card.s1, BLOCK);
    assert_status(TALLY_ERROR_DRIVER, tally_free_after(card.pool, block, event));
    assert_contains(tally_last_error(), "ACL_EVENT_SYNC");
    assert_is(card.standin_event_destroy(event), 0);
    assert_ok(tally_free(card.pool, block));
    card_close();
}

static void a_free_that_finds_no_event_keeps_its_block(void **state) {
    (void)state;
    open_with("most_events", 1, 64 * MIB, "record_at_free:True");
    void *blocks[] = {busy_block(card.s1, BLOCK), busy_block(card.s2, BLOCK)};
    assert_ok(tally_free(card.pool, blocks[0]));
    assert_status(TALLY_ERROR_DRIVER, tally_free(card.pool, blocks[1]));
    assert_contains(tally_last_error(), "code 207007");
    finish(card.s1);
    assert_ok(tally_free(card.pool, blocks[1]));
    card_close();
}

static void a_fill_of_pinned_memory_follows_the_streams_work(void **state) {
    (void)state;
    card_open_pinned(64 * MIB, NULL);
    tally_backend table = TALLY_INIT(tally_backend);
    assert_ok(tally_device_get_backend(card.device, &table));
    void *block = busy_block(card.s1, MIB);
    assert_ok(table.fill(table.context, card.s1, (uintptr_t)block, 7, MIB));
    assert_ok(tally_free(card.pool, block));
    card_close();
}

static void an_event_from_before_an_unannounced_capture_does_not_ruin_it(void **state) {
    (void)state;
    card_open(2 * BLOCK, "record_at_free:True");
    void *block = alloc_on(card.s2, BLOCK);
    queue_write(card.s1, block, BLOCK, 1);
    assert_ok(tally_declare_use(card.pool, block, card.s1));
    assert_ok(tally_free(card.pool, block));
    assert_is(card.standin_begin_capture(card.s1, STANDIN_CAPTURE_GLOBAL), 0);
    void *second = alloc_on(card.s2, BLOCK);
    /* Only a wait for that event could make room. */
    void *third = NULL;
    const tally_status status = tally_alloc(card.pool, BLOCK, 0, card.s2, &third);
    assert_status(TALLY_ERROR_DRIVER, status);
    assert_contains(tally_last_error(), "stream is capturing");
    void *graph = NULL;
    assert_is(card.standin_end_capture(card.s1, &graph), 0);
    assert_ok(tally_free(card.pool, alloc_on(card.s2, BLOCK)));
    assert_ok(tally_free(card.pool, second));
    card_close();
}

/* The manual advises this, since HIP's queries read an event's stream even if that is gone. */
static void a_trim_leaves_no_event_on_a_retired_stream(void **state) {
    (void)state;
    card_open(64 * MIB, NULL);
    assert_ok(tally_free(card.pool, busy_block(card.s1, BLOCK)));
    void *live = busy_block(card.s2, BLOCK);
    assert_ok(tally_retire_stream(card.pool, card.s1));
    assert_ok(tally_retire_stream(card.pool, card.s2));
    assert_ok(tally_free(card.pool, live));
    assert_ok(tally_trim(card.pool));
    assert_is(count_of("live_events"), 0);
    card_close();
}

int main(int argc, char **argv) {
    (void)argc;
    const struct CMUnitTest tests[] = {
        ON_VIRTUAL_MEMORY(several_peers_get_access),
        ON(ascend, access_goes_to_the_chip_that_was_meant_when_some_are_hidden),
        ON(ascend, a_driver_without_rights_per_mapping_still_allocates),
        ON(ascend, no_reservation_is_larger_than_the_chip_allows),
        ON(ascend, a_chip_without_a_uuid_is_named_by_its_number_on_the_host),
        ON(ascend, a_chip_that_cannot_capture_hands_memory_between_streams),
        ON(ascend, an_early_chip_waits_for_another_chips_event),
        ON(ascend, an_event_without_the_sync_flag_is_refused_by_name),
        ON(ascend, a_free_that_finds_no_event_keeps_its_block),
        ON_EACH_VENDOR(a_fill_of_pinned_memory_follows_the_streams_work),
        ON(hip_plain, an_event_from_before_an_unannounced_capture_does_not_ruin_it),
        ON(hip_plain, a_trim_leaves_no_event_on_a_retired_stream),
    };
    return run_apart(tests, argv);
}
