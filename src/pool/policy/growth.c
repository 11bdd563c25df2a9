#include "pool/policy/growth.h"

#define CACHE_ALWAYS_ALLOWED (64 * TH_MIB)
#define LARGE_EXTENT (64 * TH_MIB)
#define SMALL_EXTENT (16 * TH_MIB)
enum { EXTENTS_PER_REQUEST = 4 };

enum { EXTENTS_PER_HEAP = 96, EXTENTS_PER_CAPACITY = 1536, MOST_EXTENTS = 16384 };
/* Growth is preferred to stitching within one part in this many of the high water. */
enum { SLACK = 100 };
enum { ADDRESSES_PER_BYTE = 32, MOVES_WITH_ROOM = 2 };
enum { FREES_PER_STITCH = 16384, MOST_STITCHES_AHEAD = 256, FREES_PER_RISE = 4096 };
enum { VAIN_LOOKS_WITH_ROOM = 16, SCANS_PER_HEAP_FREED = 256 };
enum { LOOKS_PER_MAPPING = 10000 }; /* that cost as much as one mapping's driver calls */

bool th_prefers_stitching(const th_figures *heap, uint64_t missing) {
    return heap->is_under_pressure ||
           heap->committed + missing > heap->high_water + heap->high_water / SLACK;
}

bool th_has_too_many_aliases(const th_figures *heap) {
    return heap->mapped > ADDRESSES_PER_BYTE * heap->committed;
}

/* An extent that two streams want in turn would go back and forth for ever. */
bool th_may_change_stream(uint32_t moves, bool is_contested) {
    return moves < MOVES_WITH_ROOM && !is_contested;
}

/* Without this bound, a program whose sizes keep rising would keep a range of each size for
 * ever. */
uint64_t th_excess_before_growth(const th_figures *heap, uint64_t growth) {
    const uint64_t allowed = th_max(2 * heap->high_water, CACHE_ALWAYS_ALLOWED);
    return th_less(heap->committed + growth, allowed);
}

/* Where extents are few, half of them must be able to hold the device. The other half is for gaps
 * that only a smaller one fits. */
static uint64_t smallest_extent(const th_figures *heap) {
    if (heap->max_segments == UINT64_MAX)
        return heap->page;
    const uint64_t to_hold =
        heap->device_total != UINT64_MAX ? heap->device_total : 8 * heap->high_water;
    return th_round_up(2 * to_hold / heap->max_segments + 1, heap->page);
}

/* Large extents need fewer driver calls, and small ones strand less memory beside a live block.
 * What is stranded counts against the heap for efficiency, and against the device for fitting. */
uint64_t th_largest_extent(const th_figures *heap) {
    const uint64_t capacity = th_min(heap->device_total, heap->limit);
    const uint64_t share =
        th_min(heap->high_water / EXTENTS_PER_HEAP, capacity / EXTENTS_PER_CAPACITY);
    const uint64_t usual =
        heap->high_water > capacity / 2
            ? SMALL_EXTENT
            : th_min(th_max(heap->request / EXTENTS_PER_REQUEST, SMALL_EXTENT), LARGE_EXTENT);
    const uint64_t wished = th_min(share, th_max(usual, heap->high_water / MOST_EXTENTS));
    return th_round_down(th_min(th_max(wished, smallest_extent(heap)), heap->max_segment_size),
                         heap->page);
}

/* At the top of a large heap, growing a little ahead spares many small requests an extent each. */
uint64_t th_next_extent(const th_figures *heap, uint64_t missing, uint64_t room,
                        uint64_t in_arena) {
    const uint64_t largest = th_largest_extent(heap);
    const uint64_t ahead =
        heap->is_under_pressure ? 0 : th_min(largest / 4, in_arena / EXTENTS_PER_HEAP);
    const uint64_t wished =
        th_max(th_max(missing, smallest_extent(heap)), th_round_down(ahead, heap->page));
    return th_min(wished, th_min(largest, room));
}

/* Whether a stitch should add no lasting debt. While the high water keeps rising, as under a
 * growing cache, stitches end when the growth does. That holds until the searches for windows have
 * cost as much as mapping every extent anew would. */
static bool is_part_of_growth(const th_figures *heap, const th_stitch_history *history) {
    const uint64_t extents = heap->committed / th_largest_extent(heap);
    return heap->high_water > history->high_water &&
           history->clock - history->rose_at <= FREES_PER_RISE &&
           history->looks <= LOOKS_PER_MAPPING * extents;
}

th_stitch_history th_after_stitch(const th_figures *heap, th_stitch_history history, uint64_t clock,
                                  uint64_t bytes) {
    history.debt = th_less(history.debt, clock - history.clock);
    history.clock = clock;
    history.looks = history.debt > 0 ? history.looks : 0;
    /* A stitch that is a large part of the heap saves much, so it counts for less. */
    const uint64_t sixteenths = th_max(16 * bytes / th_max(heap->committed, 1), 1);
    if (is_part_of_growth(heap, &history))
        history.debt = th_min(history.debt, history.debt_at_rise);
    if (heap->high_water > history.high_water) {
        history.high_water = heap->high_water;
        history.rose_at = clock;
        history.debt_at_rise = history.debt;
    }
    history.debt += FREES_PER_STITCH / sixteenths;
    return history;
}

bool th_should_give_up_aliases(const th_figures *heap, const th_stitch_history *history) {
    return history->debt > (uint64_t)MOST_STITCHES_AHEAD * FREES_PER_STITCH ||
           th_has_too_many_aliases(heap);
}

/* With room, growing is always an answer, so no search needs to be complete. */
uint64_t th_most_vain_looks(const th_figures *heap) {
    return heap->is_under_pressure ? UINT64_MAX : VAIN_LOOKS_WITH_ROOM;
}

/* A scan costs in proportion to the heap, and what it would find is at most what has been freed. */
bool th_should_list_again(const th_figures *heap, uint64_t freed_since) {
    return heap->is_under_pressure || freed_since > heap->committed / SCANS_PER_HEAP_FREED;
}
