/* The warm path. Anything unusual leaves it by a tail call, which keeps it short. */
#ifndef TH_POOL_SERVE_HIT_H
#define TH_POOL_SERVE_HIT_H

#include "pool/core/state.h"

tally_status th_pool_alloc(tally_allocator *self, uint64_t requested, uint64_t alignment,
                           tally_stream stream, void **pointer);
tally_status th_pool_free(tally_allocator *self, void *pointer);

#endif
