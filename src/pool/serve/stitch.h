/* Mapping idle extents where a request needs memory, instead of growing. */
#ifndef TH_POOL_SERVE_STITCH_H
#define TH_POOL_SERVE_STITCH_H

#include "pool/serve/donors.h"

/* Maps the donors into the block's gaps. Those that cannot have a second address are only unmapped,
 * which drops the lock. */
tally_status th_stitch(th_pool *pool, const th_request *request, const th_donors *donors,
                       th_block *claimed);

/* Comes before an attempt. Where aliases do not help, the arena starts again without them. */
tally_status th_reconsider_aliases(th_pool *pool, const th_request *request);

#endif
