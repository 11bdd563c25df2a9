/* Serving a request from any free range that has memory, when its own place has none. */
#ifndef TH_POOL_SERVE_BORROW_H
#define TH_POOL_SERVE_BORROW_H

#include "pool/serve/request.h"

typedef struct th_offer {
    th_block *block; /* NULL if there is none */
    th_span range;
    uint64_t cost;
} th_offer;

/* The tightest fit among the parts of the arena's free blocks that have memory. */
th_offer th_best_backed_range(const th_arena *arena, const th_request *request);

/* Takes such a range, whatever its stream and size class. If this only `spares_a_wait` of the host,
 * it takes nothing but a fitting range of another stream. Otherwise it waits for the range's work
 * if it must, and then asks for another attempt. */
tally_status th_request_borrow(th_pool *pool, const th_request *request, bool spares_a_wait,
                               th_block **claimed, bool *has_waited);

#endif
