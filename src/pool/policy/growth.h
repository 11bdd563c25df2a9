/* When to grow rather than stitch, and in what steps. */
#ifndef TH_POOL_POLICY_GROWTH_H
#define TH_POOL_POLICY_GROWTH_H

#include "pool/core/stitch_history.h"
#include "pool/policy/figures.h"

/* Whether idle extents should fill `missing` bytes of addresses, before new ones do. */
bool th_prefers_stitching(const th_figures *heap, uint64_t missing);
/* Whether extents have so many addresses that they get no more until old ones have gone. */
bool th_has_too_many_aliases(const th_figures *heap);
/* Whether an extent should serve another stream while there is room. */
bool th_may_change_stream(uint32_t moves, bool is_contested);
/* How much idle memory should go back before the pool grows. */
uint64_t th_excess_before_growth(const th_figures *heap, uint64_t growth);

uint64_t th_largest_extent(const th_figures *heap);
/* The next extent for a gap of `missing` bytes, in `room` bytes of free addresses. `in_arena` is
 * about what the arena holds if the gap is at the top of its region, and otherwise 0. */
uint64_t th_next_extent(const th_figures *heap, uint64_t missing, uint64_t room, uint64_t in_arena);

/* Aliases pay where a step repeats, since it then needs each only once. Work that never repeats
 * keeps asking for more, and they scatter its free memory and slow each request. So the pool runs
 * up a debt with each stitch, which frees pay off. `clock` counts the frees. */
th_stitch_history th_after_stitch(const th_figures *heap, th_stitch_history history, uint64_t clock,
                                  uint64_t bytes);
bool th_should_give_up_aliases(const th_figures *heap, const th_stitch_history *history);

/* How many lanes a search for idle memory may ask, and how many unusable extents it may meet in
 * each. */
uint64_t th_most_vain_looks(const th_figures *heap);
/* Whether to scan an arena whose list of idle extents was not enough. */
bool th_should_list_again(const th_figures *heap, uint64_t freed_since);

#endif
