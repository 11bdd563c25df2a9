/* The public calls on private pools and captures. */
#include "pool/cache/private_pools.h"
#include "pool/api/enter.h"
#include "pool/memory/idle.h"
#include "pool/order/capture.h"
#include "pool/order/host_queue.h"
#include "pool/reclaim/trim.h"
#include "pool/serve/private_lanes.h"

tally_status tally_private_pool_create(tally_allocator *allocator, tally_private_pool *pool) {
    th_pool *owner = NULL;
    TH_TRY(th_pool_enter(allocator, __func__, &owner));
    return th_pool_unlock(owner, th_private_pool_create(owner, pool));
}

tally_status tally_private_pool_retain(tally_allocator *allocator, tally_private_pool pool) {
    th_pool *owner = NULL;
    TH_TRY(th_pool_enter(allocator, __func__, &owner));
    return th_pool_unlock(owner, th_private_pool_add_reference(owner, pool, 1));
}

tally_status tally_private_pool_release(tally_allocator *allocator, tally_private_pool pool) {
    th_pool *owner = NULL;
    TH_TRY(th_pool_enter(allocator, __func__, &owner));
    return th_pool_unlock(owner, th_private_pool_add_reference(owner, pool, -1));
}

tally_status tally_private_pool_enter(tally_allocator *allocator, tally_private_pool pool,
                                      tally_stream stream, uint64_t flags) {
    th_pool *owner = NULL;
    TH_TRY(th_pool_enter(allocator, __func__, &owner));
    TH_TRY(th_pool_unlock(owner, th_private_pool_enter(owner, pool, stream, flags)));
    if (flags != 0)
        th_await_capture_start();
    return TALLY_OK;
}

tally_status tally_private_pool_leave(tally_allocator *allocator, tally_stream stream) {
    th_pool *owner = NULL;
    TH_TRY(th_pool_enter(allocator, __func__, &owner));
    return th_pool_unlock(owner, th_private_pool_leave(owner, stream));
}

static tally_status lend(th_pool *pool, tally_private_pool id, bool lends) {
    th_private_pool *private_pool = NULL;
    TH_TRY(th_private_pool_find(pool, id, &private_pool));
    private_pool->lends = lends;
    return TALLY_OK;
}

tally_status tally_private_pool_set_lending(tally_allocator *allocator, tally_private_pool pool,
                                            int32_t lends) {
    th_pool *owner = NULL;
    TH_TRY(th_pool_enter(allocator, __func__, &owner));
    return th_pool_unlock(owner, lend(owner, pool, lends != 0));
}

static tally_status trim(th_pool *pool, tally_private_pool id) {
    th_private_pool *private_pool = NULL;
    TH_TRY(th_host_queue_drain(pool, NULL));
    TH_TRY(th_private_pool_find(pool, id, &private_pool));
    return th_shrink(pool, (th_selection){.lanes = TH_PRIVATE_LANES, .private_pool = id},
                     UINT64_MAX, TH_WAIT);
}

tally_status tally_private_pool_trim(tally_allocator *allocator, tally_private_pool pool) {
    th_pool *owner = NULL;
    TH_TRY(th_pool_enter(allocator, __func__, &owner));
    return th_pool_unlock(owner, trim(owner, pool));
}

tally_status tally_capture_begin(tally_allocator *allocator) {
    th_pool *owner = NULL;
    TH_TRY(th_pool_enter(allocator, __func__, &owner));
    TH_TRY(th_pool_unlock(owner, th_count_own_capture(owner, 1)));
    th_await_capture_start();
    return TALLY_OK;
}

tally_status tally_capture_end(tally_allocator *allocator) {
    th_pool *owner = NULL;
    TH_TRY(th_pool_enter(allocator, __func__, &owner));
    return th_pool_unlock(owner, th_count_own_capture(owner, -1));
}
