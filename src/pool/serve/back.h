/* Finding memory for a block in reserved addresses. */
#ifndef TH_POOL_SERVE_BACK_H
#define TH_POOL_SERVE_BACK_H

#include "pool/serve/request.h"

/* Maps memory wherever a claimed block has none. It may drop the lock. */
tally_status th_back_block(th_pool *pool, th_request *request, th_block *claimed);

#endif
