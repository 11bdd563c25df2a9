/* Other threads may take what a last resort has brought, each time. */
#include "pool/serve/remedies.h"

#include "pool/account/books.h"
#include "pool/core/unlocked.h"
#include "pool/memory/idle.h"
#include "pool/memory/regions.h"
#include "pool/order/handover.h"
#include "pool/policy/figures.h"
#include "pool/policy/growth.h"
#include "pool/reclaim/release.h"
#include "pool/reclaim/trim.h"
#include "pool/reclaim/wait.h"
#include "pool/serve/borrow.h"
#include "pool/serve/request.h"
#include "pool/serve/stitch.h"

enum { MOST_LAST_RESORTS = 8, MOST_DOUBLINGS = 8 };

/* Under pressure an attempt takes any idle extent, if need be behind a device-side wait. */
static bool press_harder(th_pool *pool, const th_request *request) {
    const bool helps = !pool->reclaim.under_pressure && request->arena->lane->is_virtual &&
                       !request->lacks_addresses;
    if (helps)
        th_mark_under_pressure(pool);
    return helps;
}

static bool still_needs_addresses(const th_pool *pool, const th_request *request,
                                  uint64_t mapped_before) {
    const th_figures heap = th_request_figures(pool, request);
    return request->lacks_addresses ? heap.mapped == mapped_before : th_has_too_many_aliases(&heap);
}

/* Spare mappings hold addresses, and stand in the way of windows. */
static tally_status unmap_spares(th_pool *pool, th_request *request, th_remedies *tried,
                                 bool *helped) {
    *helped =
        !tried->has_unmapped_spares && (request->lacks_addresses || request->has_too_many_aliases);
    if (!*helped)
        return TALLY_OK;
    tried->has_unmapped_spares = request->ignores_alias_bound = true;
    const uint64_t mapped = pool->memory.mapped;
    th_wait wait = {
        .mode = th_allowed_wait_mode(pool), .wanted = UINT64_MAX, .goal = TH_FOR_SPARES};
    for (bool goes_on = true; goes_on;) {
        TH_TRY(th_release_spares(pool, (th_selection){0}));
        goes_on = still_needs_addresses(pool, request, mapped);
        TH_TRY(goes_on ? th_wait_once(pool, &wait, &goes_on) : TALLY_OK);
    }
    return TALLY_OK;
}

/* Whether segments are given back and borrowed just as PyTorch would. They cannot be joined, so any
 * other order could leave a job that fits under PyTorch with its memory in the wrong pieces. */
static bool follows_pytorch(const th_pool *pool, const th_request *request) {
    return th_has_undeclared_uses(pool) && !request->arena->lane->is_virtual;
}

/* Each round gives back twice as much, since a driver may refuse what its figures promise. */
static tally_status release(th_pool *pool, const th_request *request, th_remedies *tried,
                            bool *helped) {
    if (tried->has_released_all || request->lacks_addresses)
        return TALLY_OK;
    const uint64_t wanted = tried->releases < MOST_DOUBLINGS && !follows_pytorch(pool, request)
                                ? th_max(request->shortfall, 1) << tried->releases
                                : UINT64_MAX;
    const uint64_t committed = th_current(pool, TH_COMMITTED);
    /* Extents that the request could stitch go last, since they serve it as well as free room
     * does. */
    th_selection unusable = {0};
    unusable.omits[request->arena->size_class] = th_can_stitch(pool, request);
    TH_TRY(th_release_idle(pool, unusable, wanted));
    if (th_current(pool, TH_COMMITTED) >= committed && th_can_stitch(pool, request) &&
        !request->has_counted_all_idle)
        TH_TRY(th_release_idle(pool, (th_selection){0}, wanted));
    *helped = th_current(pool, TH_COMMITTED) < committed;
    tried->releases += *helped;
    tried->has_released_all = wanted == UINT64_MAX;
    return TALLY_OK;
}

static tally_status gather(th_pool *pool, th_remedies *tried, bool *helped) {
    *helped = !tried->has_gathered;
    tried->has_gathered = true;
    return *helped ? th_gather(pool, (th_selection){0}) : TALLY_OK;
}

/* What other pools have idle costs no wait. It cannot help against the pool's own limit. */
static bool ask_other_pools(th_pool *pool, const th_request *request, th_remedies *tried) {
    if (tried->has_asked_pools || request->shortfall > th_room_under_limit(pool))
        return false;
    tried->has_asked_pools = true;
    th_pool_unlock_for_callback(pool);
    const bool gave = pool->owner.relieve(pool->owner.context, pool, 0);
    th_pool_lock_after_callback(pool);
    return gave;
}

static tally_status wait(th_pool *pool, const th_request *request, th_remedies *tried,
                         bool *helped) {
    if (th_current(pool, TH_ALLOCATED) + request->size > pool->device_total)
        return TALLY_OK; /* live blocks are in the way, and no wait ends those */
    TH_BOOK_COUNT(pool, full_syncs, pool->options.host_wait && !tried->has_synchronized);
    tried->wait.mode = th_allowed_wait_mode(pool);
    tried->has_synchronized = true;
    tried->wait.arena = request->arena;
    tried->wait.wanted = request->lacks_addresses ? request->size : th_max(request->shortfall, 1);
    TH_TRY(th_wait_once(pool, &tried->wait, helped));
    if (*helped) {
        tried->releases = 0;
        tried->has_released_all = false;
        TH_TRY(request->arena->has_given_up_aliases ? th_release_spares(pool, (th_selection){0})
                                                    : TALLY_OK);
    }
    return *helped ? th_gather(pool, (th_selection){0}) : TALLY_OK;
}

/* Moves on to a placement that needs less memory. Spare mappings go first, since they may lie
 * between the parts of a free block that have memory. */
static tally_status spare_memory(th_pool *pool, th_request *request, bool *helped) {
    *helped = request->placement < TH_LEAST_MEMORY && request->arena->lane->is_virtual &&
              request->address == 0;
    request->placement += *helped;
    return *helped ? th_release_spares(pool, (th_selection){0}) : TALLY_OK;
}

/* Only a trim closes empty regions. */
static tally_status trim(th_pool *pool, const th_request *request, th_remedies *tried,
                         bool *helped) {
    *helped = request->lacks_addresses && !tried->has_trimmed;
    tried->has_trimmed |= *helped;
    return *helped ? th_trim(pool, th_allowed_wait_mode(pool)) : TALLY_OK;
}

static tally_status borrow(th_pool *pool, const th_request *request, bool spares_a_wait,
                           th_block **claimed, bool *helped) {
    return request->address == 0 && !(spares_a_wait && follows_pytorch(pool, request))
               ? th_request_borrow(pool, request, spares_a_wait, claimed, helped)
               : TALLY_ERROR_OUT_OF_MEMORY;
}

tally_status th_apply_remedy(th_pool *pool, th_request *request, th_remedies *tried,
                             th_block **claimed, bool *retries) {
    request->met_pressure = true;
    *retries = press_harder(pool, request);
    TH_TRY(*retries ? TALLY_OK : unmap_spares(pool, request, tried, retries));
    TH_TRY(*retries ? TALLY_OK : release(pool, request, tried, retries));
    tally_status status =
        *retries ? TALLY_ERROR_OUT_OF_MEMORY : borrow(pool, request, true, claimed, retries);
    if (status != TALLY_ERROR_OUT_OF_MEMORY)
        return status;
    TH_TRY(*retries ? TALLY_OK : gather(pool, tried, retries));
    *retries = *retries || ask_other_pools(pool, request, tried);
    TH_TRY(*retries ? TALLY_OK : wait(pool, request, tried, retries));
    TH_TRY(*retries ? TALLY_OK : trim(pool, request, tried, retries));
    TH_TRY(*retries ? TALLY_OK : spare_memory(pool, request, retries));
    if (*retries)
        return status;
    status = borrow(pool, request, false, claimed, retries);
    if (status == TALLY_ERROR_OUT_OF_MEMORY) {
        *retries = (*retries || (pool->options.host_wait && th_changes_await(pool, NULL))) &&
                   ++tried->last_resorts < MOST_LAST_RESORTS;
    }
    return status;
}
