/* An allocation that the warm path could not serve. */
#ifndef TH_POOL_REQUEST_H
#define TH_POOL_REQUEST_H

#include "pool/idle.h"

typedef struct th_request {
    uint64_t requested, size, alignment;
    tally_private_pool private_pool; /* or 0 for the one that its stream has entered, if any */
    uint64_t address;                /* or 0 for any */
    th_arena *arena;
    th_patience patience;
    bool met_pressure;
    bool lacks_addresses;
    bool is_obstructed; /* an old mapping is in the way, and its work is not done */
} th_request;

/* Finds a block for any request, through every remedy, and hands it out. It drops the lock while it
 * asks for help outside the pool. */
tally_status th_request_serve(th_pool *pool, th_request *request, tally_stream stream,
                              th_block **block);

/* These three give a claimed block, or TALLY_ERROR_OUT_OF_MEMORY with no message. */

/* Places the request in its own arena, and finds memory for it. */
tally_status th_request_place(th_pool *pool, th_request *request, th_block **claimed);
/* Claims `range` of a free block, and finds memory for it. */
tally_status th_request_claim(th_pool *pool, th_request *request, th_block *block, th_span range,
                              th_block **claimed);
/* Takes any free range that has memory, whatever its stream and size class. If this only
 * `spares_a_wait` of the host, it takes nothing but a fitting range of another stream. */
tally_status th_request_borrow(th_pool *pool, const th_request *request, bool spares_a_wait,
                               th_block **claimed);

/* Maps memory wherever a claimed block has none. */
tally_status th_back_block(th_pool *pool, th_request *request, th_block *block);
/* Fills the front of `gap` with idle extents, and shortens it by as much. */
tally_status th_stitch(th_pool *pool, th_request *request, th_region *region, th_span *gap,
                       bool is_forced);
/* Adds a segment that holds `least` bytes to the request's arena. */
tally_status th_add_segment(th_pool *pool, th_request *request, uint64_t least);

/* The most that was ever in use at once, this request included. */
uint64_t th_high_water(const th_pool *pool, const th_request *request);
/* Gives back idle memory if the pool would otherwise grow far past its high water. */
tally_status th_shed_before_growth(th_pool *pool, const th_request *request, uint64_t growth);
/* Gives back `wanted` idle bytes. TALLY_ERROR_OUT_OF_MEMORY if there were none at all. */
tally_status th_release_for(th_pool *pool, th_request *request, uint64_t wanted);

/* The figures and the verdict for a request that has failed. */
void th_request_explain(th_pool *pool, const th_request *request, tally_oom *oom);
/* The longest free range that has memory behind it. */
uint64_t th_largest_free(const th_pool *pool);

#endif
