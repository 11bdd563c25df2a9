/* Rules for virtual memory. */
#include "check/fixtures.h"

static th_range reserve(uint64_t size) {
    th_range range = {.size = size};
    TH_CALL(reserve, size, &range.address);
    return range;
}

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
    const th_range areas[] = {reserve(th_tested.page), reserve(32 * th_tested.page)};
    for (size_t i = 0; i < TH_COUNT(areas); i++) {
        th_require_aligned("reserve", areas[i].address);
        TH_REQUIRE(!th_ranges_overlap(areas[i], segment) &&
                       !th_ranges_overlap(areas[i], areas[1 - i]),
                   "the reservation at 0x%" PRIx64 " overlaps other memory", areas[i].address);
    }
    for (size_t i = 0; i < TH_COUNT(areas); i++)
        TH_CALL(unreserve, areas[i].address, areas[i].size);
}

static void mappings_join_and_part(void) {
    enum { COUNT = 3 };
    const th_range area = reserve((COUNT + 2) * th_tested.page);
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
    TH_CALL(unreserve, area.address, area.size);
}

static void aliases_share_bytes(void) {
    const th_range first = reserve(th_tested.page);
    const th_range second = reserve(th_tested.page);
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
    TH_CALL(unreserve, first.address, first.size);
    TH_CALL(unreserve, second.address, second.size);
}

/* The addresses stay reserved, as the allocator's do: some drivers hold the memory until then. */
static void cycle_extent(uint64_t size) {
    const th_range area = reserve(size);
    const uint64_t extent = create(size);
    map_for_use(area, extent);
    take_down(area, extent);
}

static void release_returns_memory(void) {
    th_require_no_leak(cycle_extent, "release");
}

static void no_room_is_out_of_memory(void) {
    const uint64_t size = th_more_than_the_device();
    uint64_t extent = 0;
    const tally_status status = TH_ATTEMPT(create, size, &extent);
    if (status == TALLY_OK) {
        TH_CALL(release, extent, size);
        th_rule_skip("`create` grants more than the device has");
    }
    th_require_out_of_memory("create", size, status);
    TH_CALL(release, create(th_tested.page), th_tested.page);
}

const th_rule th_virtual_rules[] = {
    {"reserve", "Reservations are aligned, and overlap nothing", TH_HAS_VIRTUAL_MEMORY,
     reservations_are_apart},
    {"map", "Adjacent mappings act as one range, and each can be replaced alone",
     TH_HAS_VIRTUAL_MEMORY, mappings_join_and_part},
    {"aliasing", "An extent shows the same bytes at each of its addresses",
     TH_HAS_VIRTUAL_MEMORY | TH_HAS_ALIASING, aliases_share_bytes},
    {"release-returns", "`release` gives the memory back",
     TH_HAS_VIRTUAL_MEMORY | TH_HAS_MEMORY_INFO, release_returns_memory},
    {"create-no-room", "An extent that cannot fit is TALLY_ERROR_OUT_OF_MEMORY",
     TH_HAS_VIRTUAL_MEMORY, no_room_is_out_of_memory},
    {0},
};
