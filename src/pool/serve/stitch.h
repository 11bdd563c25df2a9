/* Mapping idle extents where a request needs memory, instead of growing. */
#ifndef TH_POOL_SERVE_STITCH_H
#define TH_POOL_SERVE_STITCH_H

#include "pool/serve/request.h"

/* Fills the front of `gap` with idle extents, and shortens it by as much. */
tally_status th_stitch(th_pool *pool, th_request *request, th_region *region, th_span *gap,
                       bool is_forced);

#endif
