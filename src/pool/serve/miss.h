/* A request from its first attempt, through help from outside the pool, to out of memory. */
#ifndef TH_POOL_SERVE_MISS_H
#define TH_POOL_SERVE_MISS_H

#include "pool/serve/request.h"

/* Finds a block for any request, through every remedy, and hands it out. It may drop the lock. */
tally_status th_request_serve(th_pool *pool, th_request *request, tally_stream stream,
                              th_block **block);
/* Serves any request. It is entered with the lock held, and releases it. */
tally_status th_pool_serve(th_pool *pool, uint64_t requested, uint64_t alignment,
                           tally_stream stream, void **pointer);

#endif
