/* Choosing the address of a request that the warm path could not serve. Each may drop the lock. */
#ifndef TH_POOL_SERVE_FIT_H
#define TH_POOL_SERVE_FIT_H

#include "pool/serve/request.h"

/* Places the request in its own arena, and finds memory for it. */
tally_status th_request_place(th_pool *pool, th_request *request, th_block **claimed);
/* The same for one given range of a free block. TALLY_ERROR_IN_USE, with no message, if its extents
 * serve another address or are leaving. */
tally_status th_request_claim(th_pool *pool, th_request *request, th_block *block, th_span range,
                              th_block **claimed);

#endif
