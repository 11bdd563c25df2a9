/* Ranges whose memory stays where it is. */
#ifndef TH_POOL_MEMORY_PINS_H
#define TH_POOL_MEMORY_PINS_H

#include "pool/core/state.h"

tally_status th_pin_add(th_pool *pool, const th_block *block, const void *pointer, uint64_t size);
tally_status th_pin_remove(th_pool *pool, const void *pointer, uint64_t size);

#endif
