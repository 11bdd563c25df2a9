/* The entries of a pool's table that live outside pool.c. They take the lock themselves. */
#ifndef TH_POOL_OPERATIONS_H
#define TH_POOL_OPERATIONS_H

#include "pool/state.h"

tally_status th_pool_alloc(tally_allocator *self, uint64_t requested, uint64_t alignment,
                           tally_stream stream, void **pointer);
tally_status th_pool_free(tally_allocator *self, void *pointer);
tally_status th_pool_verify(tally_allocator *self);
tally_status th_pool_get_stats(tally_allocator *self, tally_stats *stats);
tally_status th_pool_reset_peaks(tally_allocator *self);
tally_status th_pool_reset_cumulative(tally_allocator *self);

/* The pool behind a caller's allocator, locked. `call` names the caller in an error. */
tally_status th_pool_enter(tally_allocator *allocator, const char *call, th_pool **pool);

/* Serves any request. It is entered with the lock held, and releases it. */
tally_status th_pool_serve(th_pool *pool, uint64_t requested, uint64_t alignment,
                           tally_stream stream, void **pointer);

#endif
