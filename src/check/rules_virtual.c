/* Rules for virtual memory. */
#include "check/capacity.h"

static uint64_t create(uint64_t size) {
    uint64_t extent = 0;
    TH_CALL(create, size, &extent);
    return extent;
}

static void grant_access(th_range range) {
    if (th_tested.table.set_access != NULL)
        TH_CALL(set_access, range.address, range.size);
}

static void map_for_use(th_range range, uint64_t extent) {
    TH_CALL(map, range.address, range.size, extent);
    grant_access(range);
}

static void take_down(th_range range, uint64_t extent) {
    TH_CALL(unmap, range.address, range.size);
    TH_CALL(release, extent, range.size);
}

static th_range page_of(th_range area, uint64_t number) {
    return th_part(area, number * th_tested.page, th_tested.page);
}

static void reservations_are_apart(void) {
    const th_range segment = th_make_segment(th_tested.page);
    const th_range areas[] = {th_make_reservation(th_tested.page),
                              th_make_reservation(th_fitting_reservation(32 * th_tested.page, 2))};
    for (size_t i = 0; i < TH_COUNT(areas); i++) {
        th_require_aligned("reserve", areas[i].address);
        TH_REQUIRE(!th_ranges_overlap(areas[i], segment) &&
                       !th_ranges_overlap(areas[i], areas[1 - i]),
                   "the reservation at 0x%" PRIx64 " overlaps other memory", areas[i].address);
    }
}

static void mappings_join_and_part(void) {
    enum { COUNT = 3 };
    th_need_segments(COUNT + 1);
    const th_range area = th_make_reservation((COUNT + 2) * th_tested.page);
    const th_range joined = th_part(area, th_tested.page, COUNT * th_tested.page);
    uint64_t extents[COUNT];
    for (uint64_t i = 0; i < COUNT; i++) {
        extents[i] = create(th_tested.page);
        TH_CALL(map, page_of(joined, i).address, th_tested.page, extents[i]);
    }
    grant_access(joined);
    th_fill(NULL, joined, 1);
    th_expect(NULL, joined, 1, "across adjacent mappings");

    const th_range middle = page_of(joined, 1);
    TH_CALL(unmap, middle.address, middle.size);
    map_for_use(page_of(area, 0), extents[1]);
    th_fill(NULL, page_of(area, 0), 2);
    const uint64_t replacement = create(middle.size);
    map_for_use(middle, replacement);
    th_fill(NULL, middle, 3);
    th_expect(NULL, page_of(area, 0), 2, "in an extent that moved");
    th_expect(NULL, middle, 3, "at an address that was mapped again");
    th_expect(NULL, page_of(joined, 0), 1, "before a range that was unmapped");
    th_expect(NULL, page_of(joined, 2), 1, "after a range that was unmapped");

    take_down(page_of(area, 0), extents[1]);
    extents[1] = replacement;
    for (uint64_t i = 0; i < COUNT; i++)
        take_down(page_of(joined, i), extents[i]);
}

static void aliases_share_bytes(void) {
    const th_range first = th_make_reservation(th_tested.page);
    const th_range second = th_make_reservation(th_tested.page);
    const uint64_t extent = create(th_tested.page);
    map_for_use(first, extent);
    th_fill(NULL, first, 1);
    map_for_use(second, extent);
    th_expect(NULL, second, 1, "at an extent's second address");
    th_fill(NULL, second, 2);
    th_expect(NULL, first, 2, "at an extent's first address, after a write to its second");
    TH_CALL(unmap, first.address, first.size);
    th_expect(NULL, second, 2, "at an extent's second address, once its first was unmapped");
    take_down(second, extent);
}

/* Where mapping is queued, it may sit behind either stream's work. A write that overtakes it need
 * not fault, and is lost only once the map takes effect, so a later extent comes and goes first. */
static void work_follows_a_map(void) {
    th_prepare_delay();
    th_need_segments(2);
    const th_range area = th_make_reservation(th_tested.page);
    const th_range later = th_make_reservation(th_tested.page);
    tally_stream held_back[] = {NULL, th_make_stream()};
    tally_stream fast = th_make_stream();
    for (size_t i = 0; i < TH_COUNT(held_back); i++) {
        const uint8_t mark = (uint8_t)(i + 1);
        const uint64_t extent = create(area.size);
        th_delay(held_back[i]);
        th_drain();
        map_for_use(area, extent);
        th_fill(fast, area, mark);
        th_settle(fast);
        th_settle(held_back[i]);
        const uint64_t passing = create(later.size);
        map_for_use(later, passing);
        take_down(later, passing);
        th_expect(fast, area, mark, "written just after `map`, while another stream was busy");
        take_down(area, extent);
    }
    th_confirm_overtaking(held_back[1], fast);
}

typedef enum growth { WENT_AHEAD, WAITED, UNSEEN } growth;

/* Grows by one page behind `delays` delays. `call` names the one in which the work ended. */
static growth grow_behind_work(unsigned delays, void *event, const char **call) {
    for (unsigned i = 0; i < delays; i++)
        th_delay(NULL);
    th_record_event(event, NULL);
    const bool was_held_back = !th_is_done(event);
    const th_range area = th_make_reservation(th_tested.page);
    *call = th_is_done(event) ? "reserve" : NULL;
    const uint64_t extent = create(area.size);
    *call = *call == NULL && th_is_done(event) ? "create" : *call;
    TH_CALL(map, area.address, area.size, extent);
    *call = *call == NULL && th_is_done(event) ? "map" : *call;
    th_settle(NULL);
    const bool is_witness = was_held_back && th_is_done(event);
    take_down(area, extent);
    th_release_reservations();
    return !is_witness ? UNSEEN : *call != NULL ? WAITED : WENT_AHEAD;
}

/* The delay doubles, to outlast a slow call or a host that sleeps. A call that keeps up with it
 * still fails nothing: a wait costs only time, and may be the driver's, which no port can mend. */
static void growth_does_not_wait(void) {
    enum { TRIES = 5 };
    th_prepare_delay();
    th_need_segments(1);
    void *event = th_make_event();
    const char *call = NULL;
    int waits = 0;
    for (int tries = 0; tries < TRIES; tries++) {
        const growth seen = grow_behind_work(1U << tries, event, &call);
        if (seen == WENT_AHEAD)
            return;
        waits += seen == WAITED;
    }
    if (waits == TRIES) {
        th_rule_doubt("`%s` returned only after the work before it: it waits or is slow, and so "
                      "stalls the pool as it grows",
                      call);
    } else {
        th_rule_doubt("no event was seen to be behind the host, so a wait would not show");
    }
}

/* The addresses stay reserved, as the allocator's do: some drivers hold the memory until then. */
static void cycle_extent(uint64_t size) {
    const th_range area = th_make_reservation(size);
    const uint64_t extent = create(size);
    map_for_use(area, extent);
    take_down(area, extent);
}

static void release_returns_memory(void) {
    th_require_no_leak(cycle_extent, "release");
}

static void no_room_is_out_of_memory(void) {
    if (!th_runs_out(TH_SUPPLY(create, release)))
        th_rule_skip("`create` grants more than the device has");
    TH_CALL(release, create(th_tested.page), th_tested.page);
}

const th_rule th_virtual_rules[] = {
    {"reserve", "Reservations are aligned, and overlap nothing", TH_HAS_VIRTUAL_MEMORY,
     reservations_are_apart},
    {"map", "Adjacent mappings act as one range, and each can be replaced alone",
     TH_HAS_VIRTUAL_MEMORY, mappings_join_and_part},
    {"aliasing", "An extent shows the same bytes at each of its addresses",
     TH_HAS_VIRTUAL_MEMORY | TH_HAS_ALIASING, aliases_share_bytes},
    {"map-comes-first", "Work on any stream runs behind an earlier `map`",
     TH_HAS_VIRTUAL_MEMORY | TH_HAS_TWO_STREAMS, work_follows_a_map},
    {"map-no-wait", "`reserve`, `create` and `map` do not wait for queued work",
     TH_HAS_VIRTUAL_MEMORY | TH_HAS_EVENTS | TH_HAS_WORK, growth_does_not_wait},
    {"release-returns", "`release` gives the memory back",
     TH_HAS_VIRTUAL_MEMORY | TH_HAS_MEMORY_INFO, release_returns_memory},
    {"create-no-room", "An extent that cannot fit is TALLY_ERROR_OUT_OF_MEMORY",
     TH_HAS_VIRTUAL_MEMORY, no_room_is_out_of_memory},
    {0},
};
