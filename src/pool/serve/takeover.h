/* Passing extents to the mappings under a request. */
#ifndef TH_POOL_SERVE_TAKEOVER_H
#define TH_POOL_SERVE_TAKEOVER_H

#include "pool/serve/request.h"

/* Orders the request's stream after the last use of an idle mapping. It makes the device wait only
 * if `may_wait`. */
tally_status th_alias_order(th_pool *pool, const th_request *request, const th_mapping *last,
                            uint64_t used_at, bool may_wait, bool *is_ordered);
/* Passes the extents of the mappings under a claimed block to those mappings. One whose extent is
 * in use elsewhere is unmapped, which leaves a gap. */
tally_status th_alias_take(th_pool *pool, th_request *request, const th_block *block);

#endif
