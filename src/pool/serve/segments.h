/* Finding memory for a request where there is no virtual memory. */
#ifndef TH_POOL_SERVE_SEGMENTS_H
#define TH_POOL_SERVE_SEGMENTS_H

#include "pool/serve/request.h"

/* Adds a segment that holds `least` bytes to the request's arena. It drops the lock. */
tally_status th_add_segment(th_pool *pool, th_request *request, uint64_t least);

#endif
