#include "pool/policy/growth.h"

#define CACHE_ALWAYS_ALLOWED (64 * TH_MIB)
#define LARGE_EXTENT (64 * TH_MIB)
#define SMALL_EXTENT (16 * TH_MIB)
enum { EXTENTS_PER_REQUEST = 4 };

enum { EXTENTS_PER_HEAP = 96, EXTENTS_PER_CAPACITY = 1536, MOST_EXTENTS = 16384 };
/* Growth is preferred to stitching within one part in this many of the high water. */
enum { SLACK = 100 };
enum { ADDRESSES_PER_BYTE = 32, MOVES_WITH_ROOM = 2 };
enum { FREES_PER_STITCH = 1024, MOST_STITCHES_AHEAD = 256 };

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

/* Without this, a program whose sizes keep rising would keep a range of each size for ever. */
uint64_t th_excess_before_growth(const th_figures *heap, uint64_t growth) {
    const uint64_t allowed = th_max(2 * heap->high_water, CACHE_ALWAYS_ALLOWED);
    return th_max(heap->committed + growth, allowed) - allowed;
}

/* Where extents are few, half of them must be able to hold the device. The other half is for gaps
 * that only a smaller one fits. */
static uint64_t smallest_extent(const th_figures *heap) {
    if (heap->max_segments == UINT64_MAX) {
        return heap->page;
    }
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
                        uint64_t in_class) {
    const uint64_t largest = th_largest_extent(heap);
    const uint64_t ahead =
        heap->is_under_pressure ? 0 : th_min(largest / 4, in_class / EXTENTS_PER_HEAP);
    const uint64_t wished =
        th_max(th_max(missing, smallest_extent(heap)), th_round_down(ahead, heap->page));
    return th_min(wished, th_min(largest, room));
}

/* A stitch that is a large part of the heap saves much, so it counts for less. */
uint64_t th_stitch_debt(uint64_t debt, uint64_t frees, uint64_t bytes, uint64_t committed) {
    const uint64_t sixteenths = th_max(16 * bytes / th_max(committed, 1), 1);
    return debt - th_min(debt, frees) + FREES_PER_STITCH / sixteenths;
}

bool th_should_give_up_aliases(uint64_t debt) {
    return debt > (uint64_t)MOST_STITCHES_AHEAD * FREES_PER_STITCH;
}
