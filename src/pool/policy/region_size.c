#include "pool/policy/region_size.h"

#define FIRST_RESERVATION (512 * TH_MIB)
#define MOST_AHEAD (2 * TH_GIB) /* of a single request */
#define LARGEST_RESERVATION (1024 * TH_GIB)
#define UNKNOWN_DEVICE (128 * TH_GIB)
/* A shared segment spares the driver many calls for middling requests. */
#define SHARED_SEGMENT (20 * TH_MIB)
enum { GROWTH = 4, FIRST_PER_DEVICE = 8, SHARES_OF_BUDGET = 8 };

/* Rounds to just under `size`. A region of a round size would lie at the edge of a bin, and its
 * free block would change bins with each call. */
static uint64_t in_pages(const th_figures *heap, uint64_t size, uint64_t least) {
    return th_max(th_round_down(th_less(size, 1), heap->page), least);
}

/* Reservations start small, since addresses are shared with other streams, graphs and the rest of
 * the process. Each is larger than those before it, so best fit turns to it only where it did the
 * first time, and a repeated step keeps its addresses. Twice the device leaves enough for holes. */
uint64_t th_reservation_size(const th_figures *heap, uint64_t reserved, uint64_t least,
                             bool is_alone) {
    const uint64_t device = heap->device_total != UINT64_MAX ? heap->device_total : UNKNOWN_DEVICE;
    const uint64_t first = th_min(FIRST_RESERVATION, device / FIRST_PER_DEVICE);
    const uint64_t wished =
        is_alone
            ? UINT64_MAX
            : th_max(first, th_max(GROWTH * reserved, th_min(GROWTH * least, least + MOST_AHEAD)));
    const uint64_t bound = th_min(th_min(heap->max_segment_size, heap->max_reservation),
                                  heap->addresses_left / SHARES_OF_BUDGET);
    return in_pages(heap, th_min(th_min(wished, bound), th_min(2 * device, LARGEST_RESERVATION)),
                    least);
}

/* The steps are steep, since the most that is still granted would leave nothing for others. */
uint64_t th_smaller_reservation(const th_figures *heap, uint64_t refused, uint64_t least) {
    return in_pages(heap, refused / GROWTH, least);
}

/* Where segments are few, each must be large enough that all of them can hold the device. */
static uint64_t preferred_segment(const th_figures *heap, uint64_t least, bool is_large) {
    if (heap->max_segments == UINT64_MAX)
        return is_large && least < SHARED_SEGMENT / 2 ? SHARED_SEGMENT : least;
    if (heap->device_total != UINT64_MAX)
        return heap->device_total / heap->max_segments;
    return heap->max_segment_size != UINT64_MAX ? heap->max_segment_size
                                                : th_max(heap->committed, SHARED_SEGMENT);
}

uint64_t th_segment_size(const th_figures *heap, uint64_t least, bool is_large) {
    const uint64_t wished =
        th_round_up(th_max(preferred_segment(heap, least, is_large), least), heap->page);
    return th_min(wished, th_round_down(heap->max_segment_size, heap->page));
}

uint64_t th_smaller_segment(const th_figures *heap, uint64_t refused, uint64_t least) {
    return heap->max_segments != UINT64_MAX ? th_max(th_round_down(refused / 2, heap->page), least)
                                            : least;
}

uint64_t th_largest_private_segment(uint64_t least) {
    return th_max(2 * least, SHARED_SEGMENT);
}
