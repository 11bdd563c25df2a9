/* An allocation that the warm path could not serve.
 *
 * An attempt never waits. It gives a claimed block, or TALLY_ERROR_OUT_OF_MEMORY with no message,
 * and then says here what it lacked. The remedies run between attempts, with nothing claimed. */
#ifndef TH_POOL_SERVE_REQUEST_H
#define TH_POOL_SERVE_REQUEST_H

#include "pool/order/handover.h"
#include "pool/policy/figures.h"

/* A request tries these in turn before it fails. */
typedef enum th_placement {
    TH_BEST_FIT,
    TH_LEAST_UNMAPPED, /* for where idle extents cannot be moved */
    TH_LEAST_MEMORY,   /* idle extents count too, since they could serve any other place */
} th_placement;

typedef struct th_request {
    uint64_t requested, size, alignment;
    tally_private_pool private_pool; /* or 0 for the one that its stream has entered, if any */
    uint64_t address;                /* or 0 for any */
    th_arena *arena;                 /* its lane counts the request, and so stays */
    th_link precedence;              /* in the pool's list, while it has right of way */
    unsigned pauses;                 /* that it has made for requests with right of way */
    bool is_workspace;
    bool met_pressure;
    /* On the CPU, growth past the capacity waits until the pressure callback has heard of it. */
    bool may_ask_callback, is_past_capacity;
    bool ignores_alias_bound; /* spare mappings have been unmapped as far as they can be */
    th_placement placement;
    /* Of the latest attempt. */
    uint64_t shortfall; /* bytes that the pool had no room for */
    bool lacks_addresses;
    bool has_too_many_aliases;
    bool has_counted_all_idle; /* the shortfall allows for every idle extent of its class */
} th_request;

th_figures th_request_figures(const th_pool *pool, const th_request *request);
/* Ends an attempt that had no room for so many bytes. */
tally_status th_request_refuse(th_request *request, uint64_t shortfall);
/* Sets aside the host records for cutting out a block and handing it out. Other threads take them
 * whenever the lock is dropped. */
tally_status th_request_reserve_records(th_pool *pool);
/* Begins a search for memory that can pass to the request. Its stream is made to wait on the device
 * only under pressure. */
th_handover th_request_handover(th_pool *pool, const th_request *request);
/* Gives back idle memory if the pool would otherwise grow far past its high water. On the CPU it
 * may also refuse. */
tally_status th_shed_before_growth(th_pool *pool, th_request *request, uint64_t growth);

#endif
