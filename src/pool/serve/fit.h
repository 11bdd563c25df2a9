/* Choosing the address of a request that the warm path could not serve. */
#ifndef TH_POOL_SERVE_FIT_H
#define TH_POOL_SERVE_FIT_H

#include "pool/serve/request.h"

/* Claims `range` of a free block, and finds memory for it. */
tally_status th_request_claim(th_pool *pool, th_request *request, th_block *block, th_span range,
                              th_block **claimed);
/* Places the request in its own arena, and finds memory for it. */
tally_status th_request_place(th_pool *pool, th_request *request, th_block **claimed);
/* Takes any free range that has memory, whatever its stream and size class. If this only
 * `spares_a_wait` of the host, it takes nothing but a fitting range of another stream. */
tally_status th_request_borrow(th_pool *pool, const th_request *request, bool spares_a_wait,
                               th_block **claimed);

#endif
