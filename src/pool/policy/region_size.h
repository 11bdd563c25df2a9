/* How large a new reservation or segment should be. */
#ifndef TH_POOL_POLICY_REGION_SIZE_H
#define TH_POOL_POLICY_REGION_SIZE_H

#include "pool/policy/figures.h"

/* The first size to try for an arena that has `reserved` bytes and needs `least` more, which is in
 * whole pages. An arena that `is_alone` is the only one of its class in the pool. */
uint64_t th_reservation_size(const th_figures *heap, uint64_t reserved, uint64_t least,
                             bool is_alone);
/* What to try after a refusal. It is `least` in the end. */
uint64_t th_smaller_reservation(const th_figures *heap, uint64_t refused, uint64_t least);

/* The same two for a segment. */
uint64_t th_segment_size(const th_figures *heap, uint64_t least, bool is_large);
uint64_t th_smaller_segment(const th_figures *heap, uint64_t refused, uint64_t least);
/* The largest idle segment that a private pool may adopt for `least` bytes. The rest of it then
 * serves nobody else. */
uint64_t th_largest_private_segment(uint64_t least);

#endif
