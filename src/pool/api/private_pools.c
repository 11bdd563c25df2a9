/* The public calls on private pools and captures. */
#include "pool/cache/private_pools.h"
#include "pool/api/enter.h"
#include "pool/cache/pending.h"
#include "pool/order/capture.h"
#include "pool/reclaim/release.h"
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
    if (flags != 0) {
        /* Another pool may be in the middle of a trim that began before the capture was counted. */
        th_await_holders(TH_RANK_POOL);
    }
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
    TH_TRY(th_private_pool_find(pool, id, &private_pool));
    TH_TRY(th_pending_collect(pool, TH_SKIP_BUSY));
    return th_idle_release(pool, private_pool, UINT64_MAX, TH_WAIT);
}

tally_status tally_private_pool_trim(tally_allocator *allocator, tally_private_pool pool) {
    th_pool *owner = NULL;
    TH_TRY(th_pool_enter(allocator, __func__, &owner));
    return th_pool_unlock(owner, trim(owner, pool));
}

tally_status tally_capture_begin(tally_allocator *allocator) {
    th_pool *owner = NULL;
    TH_TRY(th_pool_enter(allocator, __func__, &owner));
    return th_pool_unlock(owner, th_count_own_capture(owner, 1));
}

tally_status tally_capture_end(tally_allocator *allocator) {
    th_pool *owner = NULL;
    TH_TRY(th_pool_enter(allocator, __func__, &owner));
    return th_pool_unlock(owner, th_count_own_capture(owner, -1));
}
