#include "pool/serve/request.h"

#include "pool/cache/pending.h"
#include "pool/memory/idle.h"
#include "pool/order/handover.h"
#include "pool/policy/figures.h"
#include "pool/policy/growth.h"
#include "pool/reclaim/release.h"
#include "pool/serve/host.h"

static uint64_t bound(uint64_t backends) {
    return backends != 0 ? backends : UINT64_MAX;
}

th_figures th_request_figures(const th_pool *pool, const th_request *request) {
    const tally_backend *table = &pool->driver->table;
    const uint64_t in_use = th_current(pool, TH_ALLOCATED) + th_current(pool, TH_PENDING);
    const uint64_t addresses = bound(table->max_addresses);
    return (th_figures){
        .page = pool->driver->page,
        .device_total = pool->device_total,
        .limit = pool->options.limit,
        .max_segments = bound(table->max_segments),
        .max_segment_size = bound(table->max_segment_size),
        .max_reservation = bound(table->max_reservation),
        .addresses_left = th_less(addresses, atomic_load(&pool->driver->addresses)),
        .request = request->size,
        .high_water = th_max(th_books_high_water(&pool->account.books), in_use + request->size),
        .committed = th_current(pool, TH_COMMITTED),
        .mapped = pool->memory.mapped,
        .is_under_pressure = pool->reclaim.under_pressure};
}

tally_status th_request_refuse(th_request *request, uint64_t shortfall) {
    request->shortfall = shortfall;
    return TALLY_ERROR_OUT_OF_MEMORY;
}

tally_status th_request_reserve_records(th_pool *pool) {
    TH_TRY(th_lookup_reserve(&pool->cache.live));
    TH_TRY(th_use_reserve(pool));
    return th_records_reserve(&pool->blocks, sizeof(th_block), 2);
}

th_handover th_request_handover(th_pool *pool, const th_request *request) {
    return th_handover_begin(pool, request->arena, pool->reclaim.under_pressure);
}

tally_status th_shed_before_growth(th_pool *pool, th_request *request, uint64_t growth) {
    TH_TRY(th_is_host(pool) ? th_host_before_growth(pool, request, growth) : TALLY_OK);
    if (th_has_undeclared_uses(pool))
        return TALLY_OK; /* with room, nothing shows that memory is idle */
    /* A device keeps its cache unless the request sets a new peak, or it would soon take the memory
     * again. */
    if (!th_is_host(pool) &&
        th_current(pool, TH_ALLOCATED) + request->size <= th_books_high_water(&pool->account.books))
        return TALLY_OK;
    const th_figures heap = th_request_figures(pool, request);
    return th_release_idle(pool, (th_selection){0}, th_excess_before_growth(&heap, growth));
}
