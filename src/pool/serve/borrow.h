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

/* Claims such a range from any stream and size class. With `spares_a_wait` it is an early remedy,
 * which takes only a range of another stream that needs no wait of the host. Otherwise it may wait
 * for the range's work instead, and then sets `has_waited` to ask for another attempt. */
tally_status th_request_borrow(th_pool *pool, const th_request *request, bool spares_a_wait,
                               th_block **claimed, bool *has_waited);

#endif
