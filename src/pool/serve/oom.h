/* Why a request found no memory. */
#ifndef TH_POOL_SERVE_OOM_H
#define TH_POOL_SERVE_OOM_H

#include "pool/serve/request.h"

/* The longest free range that has memory behind it. */
uint64_t th_largest_free(const th_pool *pool);
/* The figures and the verdict for a request that has failed. */
void th_request_explain(th_pool *pool, const th_request *request, tally_oom *oom);

#endif
