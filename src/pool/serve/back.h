/* Finding memory for a block in reserved addresses: when to grow, and in what steps. */
#ifndef TH_POOL_SERVE_BACK_H
#define TH_POOL_SERVE_BACK_H

#include "pool/serve/request.h"

/* The most that was ever in use at once, this request included. */
uint64_t th_high_water(const th_pool *pool, const th_request *request);
/* Gives back idle memory if the pool would otherwise grow far past its high water. */
tally_status th_shed_before_growth(th_pool *pool, const th_request *request, uint64_t growth);
/* Gives back `wanted` idle bytes. TALLY_ERROR_OUT_OF_MEMORY if there were none at all. */
tally_status th_release_for(th_pool *pool, th_request *request, uint64_t wanted);
/* Maps memory wherever a claimed block has none. */
tally_status th_back_block(th_pool *pool, th_request *request, th_block *block);

#endif
