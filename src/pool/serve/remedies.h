/* What a pool can do by itself for a request that found no room, cheapest remedy first. */
#ifndef TH_POOL_SERVE_REMEDIES_H
#define TH_POOL_SERVE_REMEDIES_H

#include "pool/reclaim/wait.h"
#include "pool/serve/request.h"

/* What has been tried for one request. Zero is nothing. */
typedef struct th_remedies {
    bool has_gathered, has_asked_pools, has_unmapped_spares, has_trimmed, has_released_all,
        has_synchronized;
    unsigned releases, last_resorts;
    th_wait wait;
} th_remedies;

/* Applies the next remedy, and may drop the lock. It gives TALLY_OK with a claimed block, or else
 * TALLY_ERROR_OUT_OF_MEMORY and whether another attempt is worthwhile. */
tally_status th_apply_remedy(th_pool *pool, th_request *request, th_remedies *tried,
                             th_block **claimed, bool *retries);

#endif
