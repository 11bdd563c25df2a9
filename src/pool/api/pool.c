/* A pool's life, and its table of operations. */
#include "pool/account/committed.h"
#include "pool/account/emit.h"
#include "pool/account/observed.h"
#include "pool/account/view_counters.h"
#include "pool/api/empty.h"
#include "pool/api/options.h"
#include "pool/api/statistics.h"
#include "pool/api/subscriptions.h"
#include "pool/api/verify.h"
#include "pool/cache/blocks.h"
#include "pool/cache/lanes.h"
#include "pool/cache/pending.h"
#include "pool/core/unlocked.h"
#include "pool/memory/extents.h"
#include "pool/memory/idle.h"
#include "pool/memory/regions.h"
#include "pool/order/capture.h"
#include "pool/order/handover.h"
#include "pool/order/host_queue.h"
#include "pool/order/streams.h"
#include "pool/reclaim/trim.h"
#include "pool/serve/hit.h"
#include "pool/serve/host.h"
#include "pool/serve/precedence.h"

#include <stdlib.h>

static tally_status declare_use(th_pool *pool, void *pointer, tally_stream handle) {
    th_block *block = NULL;
    th_stream *stream = NULL;
    TH_TRY(th_block_find(pool, pointer, &block));
    TH_TRY(th_stream_open(pool, handle, &stream));
    TH_TRY(th_use_reserve(pool));
    th_use_add(pool, block, stream);
    TH_EMIT(use, pool, block, stream);
    return TALLY_OK;
}

static tally_status on_declare_use(tally_allocator *self, void *pointer, tally_stream stream) {
    th_pool *pool = th_pool_lock(self);
    return th_pool_unlock(pool, declare_use(pool, pointer, stream));
}

static tally_status on_trim(tally_allocator *self) {
    th_pool *pool = th_pool_lock(self);
    return th_pool_unlock(pool, th_drain_and_trim(pool));
}

static tally_status on_set_pressure_callback(tally_allocator *self,
                                             tally_pressure_callback callback, void *context) {
    th_pool *pool = th_pool_lock(self);
    pool->api.pressure_callback = callback;
    pool->api.pressure_context = context;
    return th_pool_unlock(pool, TALLY_OK);
}

static tally_status on_destroy(tally_allocator *self) {
    th_pool *pool = th_pool_from(self);
    return pool->owner.destroy(pool->owner.context, pool);
}

static const th_allocator_ops pool_ops = {
    .name = "caching",
    .alloc = th_pool_alloc,
    .free = th_pool_free,
    .destroy = on_destroy,
    .declare_use = on_declare_use,
    .trim = on_trim,
    .configure = th_pool_configure,
    .get_stats = th_pool_get_stats,
    .reset_peaks = th_pool_reset_peaks,
    .reset_cumulative = th_pool_reset_cumulative,
    .verify = th_pool_verify,
    .set_pressure_callback = on_set_pressure_callback,
};

tally_status th_pool_reopen(th_pool *pool) {
    th_lock_acquire(&pool->lock);
    return th_pool_unlock(pool, th_mappings_reopen(pool));
}

static size_t count_regions(const th_pool *pool) {
    size_t count = 0;
    TH_LIST_EACH(th_lane, lane, &pool->cache.lanes)
        count += lane->region_count;
    return count;
}

bool th_pool_relieve(th_pool *pool, uint64_t awaited) {
    th_lock_acquire(&pool->lock);
    if (awaited > 0)
        (void)th_host_queue_drain(pool, NULL);
    const uint64_t committed = th_current(pool, TH_COMMITTED);
    const size_t regions = count_regions(pool);
    if (awaited == 0 || awaited == UINT64_MAX)
        (void)th_trim(pool, awaited == 0 ? TH_SKIP_BUSY : th_allowed_wait_mode(pool));
    else
        (void)th_shrink(pool, (th_selection){0}, awaited, th_allowed_wait_mode(pool));
    const bool gave = th_current(pool, TH_COMMITTED) < committed || count_regions(pool) < regions;
    th_lock_release(&pool->lock);
    return gave;
}

/* The child starts a heap of its own, since a write to a page that it shares with its parent would
 * copy that page. */
static void after_fork_in_child(th_fork_guard *guard) {
    th_pool *pool = TH_CONTAINER(guard, th_pool, api.fork_guard);
    th_book_inherited(pool);
    th_observed_inherit(pool);
    th_changes_forget(pool);
    th_precedence_after_fork(pool);
    th_capture_after_fork();
    th_memory_after_fork(pool);
    TH_LIST_EACH(th_lane, lane, &pool->cache.lanes) {
        /* Other threads' requests are gone. This thread has one only inside a pressure callback. */
        lane->requests = th_pressure_depth() > 0 ? lane->requests : 0;
    }
    /* A synchronous driver's pages are shared with the parent, and a lost driver's are still its
     * own. */
    if (th_driver_is_synchronous(pool->driver) || pool->driver->is_lost_at_fork)
        th_streams_inherit(pool);
    th_book_shared_regions(pool);
}

static void discard(th_pool *pool) {
    th_lookup_destroy(&pool->cache.live);
    th_lookup_destroy(&pool->cache.private_pools);
    th_lookup_destroy(&pool->memory.pins);
    th_lookup_destroy(&pool->order.open_streams);
    th_lookup_destroy(&pool->order.per_thread_streams);
    th_records_destroy(&pool->blocks);
    th_records_destroy(&pool->cache.uses);
    free(pool->memory.idle.items);
    free(pool->serve.host);
    free(pool);
}

tally_status th_pool_create(th_driver *driver, const th_pool_owner *owner, const char *options,
                            th_pool **created) {
    th_pool_options chosen;
    TH_TRY(th_options_choose(driver, options, &chosen));
    th_pool *pool = calloc(1, sizeof *pool);
    if (pool == NULL)
        return th_fail_host_memory();
    pool->owner = *owner;
    if (th_lookup_init(&pool->cache.live) != TALLY_OK ||
        th_lookup_init(&pool->cache.private_pools) != TALLY_OK ||
        th_lookup_init(&pool->memory.pins) != TALLY_OK || th_order_init(pool) != TALLY_OK ||
        th_host_pool_open(pool) != TALLY_OK) {
        discard(pool);
        return th_fail_host_memory();
    }
    int64_t device_free = 0;
    int64_t device_total = 0;
    th_driver_memory_info(driver, &device_free, &device_total);
    pool->allocator.ops = &pool_ops;
    pool->stream_mask = th_driver_is_synchronous(driver) ? 0 : UINT64_MAX;
    pool->alignment = driver->table.alignment;
    pool->driver = driver;
    th_host_queue_init(pool);
    pool->device_total = device_total != TALLY_UNSET ? (uint64_t)device_total : TH_NO_BOUND;
    th_options_adopt(pool, &chosen);
    th_fork_guard_add(&pool->api.fork_guard, &pool->lock, TH_RANK_POOL, after_fork_in_child);
    th_account_add_live(owner->account, &pool->account.live);
    th_view_counters_refresh(pool);
    th_pool_open_emitter(pool);
    *created = pool;
    return TALLY_OK;
}

#define TO_DESTROY "destroy the allocator"

tally_status th_pool_empty(th_pool *pool) {
    th_lock_acquire(&pool->lock);
    return th_pool_unlock(pool, th_empty_out(pool, TO_DESTROY));
}

static tally_status check_unused(th_pool *pool) {
    TH_TRY(th_check_empty(pool, TO_DESTROY));
    return pool->calls_outside == 0
               ? th_streams_prune(pool)
               : th_fail(TALLY_ERROR_IN_USE,
                         "cannot " TO_DESTROY " on %s: a call on it is in progress",
                         pool->owner.device_name);
}

tally_status th_pool_destroy(th_pool *pool) {
    th_lock_acquire(&pool->lock);
    TH_TRY(th_pool_unlock(pool, check_unused(pool)));
    th_pool_close_emitter(pool);
    th_fork_guard_remove(&pool->api.fork_guard);
    th_view_counters_close(pool);
    th_account_remove_live(pool->owner.account, &pool->account.live);
    discard(pool);
    return TALLY_OK;
}
