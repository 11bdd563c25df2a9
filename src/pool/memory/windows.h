/* Finding a range of a free block that can be claimed in spite of aliases. */
#ifndef TH_POOL_MEMORY_WINDOWS_H
#define TH_POOL_MEMORY_WINDOWS_H

#include "pool/order/handover.h"

/* The block to try after the `tried`th, which had no window. Holes whose extents serve elsewhere
 * can be very many, so now and then the search goes on from twice the size. */
th_block *th_next_to_try(const th_block *block, unsigned tried);
/* Finds the first range of a free block that can be claimed: no extent under it is in use through
 * another address, none lies under it twice, and none is leaving. The window's size is 0 if there
 * is none. */
tally_status th_find_window(const th_handover *handover, const th_block *block, uint64_t size,
                            uint64_t alignment, th_span *window);
/* Whether one given range of a free block is such a window. */
tally_status th_check_window(const th_handover *handover, const th_block *block, th_span range,
                             bool *is_open);
/* Makes the mappings under a window active. */
tally_status th_activate_window(const th_handover *handover, const th_region *region,
                                th_span window);
/* The warm path's search for a window, in the order of best fit from `block` on. If the first
 * window is fully mapped and needs no handover, this claims it and counts its users. Otherwise it
 * gives NULL, and a miss must decide. The pool has a spare record. */
th_block *th_claim_mapped_window(th_pool *pool, th_block *block, uint64_t size);

#endif
