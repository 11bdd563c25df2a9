/* A pool's life, its options, and its table of operations. */
#include "base/size_text.h"
#include "pool/account/books.h"
#include "pool/account/committed.h"
#include "pool/account/emit.h"
#include "pool/account/view_counters.h"
#include "pool/api/statistics.h"
#include "pool/api/subscriptions.h"
#include "pool/api/verify.h"
#include "pool/cache/blocks.h"
#include "pool/cache/lanes.h"
#include "pool/cache/pending.h"
#include "pool/cache/private_pools.h"
#include "pool/cache/workspace.h"
#include "pool/memory/extents.h"
#include "pool/order/capture.h"
#include "pool/order/host_queue.h"
#include "pool/order/streams.h"
#include "pool/reclaim/cache_limit.h"
#include "pool/reclaim/release.h"
#include "pool/reclaim/trim.h"
#include "pool/serve/hit.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

static const th_option option_table[] = {
    {"limit", TH_OPTION_BOUND, offsetof(th_pool_options, limit)},
    {"cache_limit", TH_OPTION_BOUND, offsetof(th_pool_options, cache_limit)},
    {"virtual_memory", TH_OPTION_FLAG, offsetof(th_pool_options, virtual_memory)},
    {"host_wait", TH_OPTION_FLAG, offsetof(th_pool_options, host_wait)},
    {"record_at_free", TH_OPTION_FLAG, offsetof(th_pool_options, record_at_free)},
    {"stitch", TH_OPTION_FLAG, offsetof(th_pool_options, stitch)},
    {"follow_default_stream", TH_OPTION_FLAG, offsetof(th_pool_options, follow_default_stream)},
    {"annotate", TH_OPTION_NAME, offsetof(th_pool_options, annotate)},
    {"red_zone", TH_OPTION_SIZE, offsetof(th_pool_options, red_zone)},
    {0},
};

static void adopt_options(th_pool *pool, const th_pool_options *options) {
    pool->options = *options;
    th_set_slow_path_reason(pool, TH_SLOW_CACHE_LIMIT, options->cache_limit != TH_NO_BOUND);
}

static tally_status empty_out(th_pool *pool, const char *purpose) {
    TH_TRY(th_private_pools_collect(pool, TH_WAIT));
    if (pool->cache.private_pools.first != NULL || pool->memory.pins.first != NULL ||
        th_is_capturing(pool)) {
        return th_fail(TALLY_ERROR_IN_USE, "cannot %s on %s: %s", purpose, pool->owner.device_name,
                       pool->memory.pins.first != NULL ? "a range is still pinned"
                       : pool->cache.private_pools.first != NULL
                           ? "a private pool still has references"
                           : "a graph is being captured");
    }
    th_workspaces_drop(pool);
    const uint64_t live = th_current(pool, TH_BLOCKS);
    if (live > 0) {
        return th_fail(TALLY_ERROR_IN_USE, "cannot %s on %s: %" PRIu64 " live %s %s", purpose,
                       pool->owner.device_name, live, live == 1 ? "block holds" : "blocks hold",
                       TH_SIZE(th_current(pool, TH_REQUESTED)));
    }
    TH_TRY(th_trim(pool, TH_WAIT));
    if (pool->memory.regions.first != NULL && pool->order.submitted < pool->order.clock) {
        return th_fail(TALLY_ERROR_IN_USE, "cannot %s on %s: work may still wait in a host queue",
                       purpose, pool->owner.device_name);
    }
    return pool->memory.regions.first == NULL ? TALLY_OK
                                              : th_fail(TALLY_ERROR_IN_USE, "cannot %s on %s: %s",
                                                        purpose, pool->owner.device_name,
                                                        pool->cache.freed_exports.first != NULL
                                                            ? "another process still holds a block"
                                                            : "one of its streams is capturing");
}

static tally_status configure(th_pool *pool, const char *text) {
    th_pool_options options = pool->options;
    TH_TRY(th_options_parse(text, "options", option_table, &options));
    if (options.virtual_memory != pool->options.virtual_memory) {
        TH_TRY(empty_out(pool, "change virtual_memory"));
    }
    if (options.record_at_free != pool->options.record_at_free) {
        TH_TRY(empty_out(pool, "change record_at_free"));
    }
    TH_TRY(th_events_check_options(&options));
    const bool annotates_anew = options.red_zone != pool->options.red_zone ||
                                strcmp(options.annotate, pool->options.annotate) != 0;
    TH_TRY(annotates_anew ? empty_out(pool, "change annotate or red_zone") : TALLY_OK);
    adopt_options(pool, &options);
    if (annotates_anew) {
        th_events_annotate(pool);
    }
    /* The options hold from here on. What the driver will not take back now goes later. */
    const uint64_t committed = th_current(pool, TH_COMMITTED);
    if (committed > options.limit) {
        (void)th_idle_release(pool, NULL, committed - options.limit, th_allowed_wait_mode(pool));
    }
    (void)th_idle_apply_cache_limit(pool, NULL);
    return TALLY_OK;
}

static tally_status on_configure(tally_allocator *self, const char *options) {
    th_pool *pool = th_pool_lock(self);
    return th_pool_unlock(pool, configure(pool, options));
}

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
    (void)th_host_queue_drain(pool);
    return th_pool_unlock(pool, th_trim(pool, TH_WAIT));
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
    .configure = on_configure,
    .get_stats = th_pool_get_stats,
    .reset_peaks = th_pool_reset_peaks,
    .reset_cumulative = th_pool_reset_cumulative,
    .verify = th_pool_verify,
    .set_pressure_callback = on_set_pressure_callback,
};

static tally_status reopen(th_pool *pool) {
    TH_LIST_EACH(th_region, region, &pool->memory.regions) {
        TH_TRY(
            th_mappings_open(pool, region, region->span, pool->driver->table.set_access != NULL));
    }
    return TALLY_OK;
}

void th_pool_follow_default_stream(th_pool *pool) {
    th_lock_acquire(&pool->lock);
    pool->options.follow_default_stream = true;
    th_lock_release(&pool->lock);
}

tally_status th_pool_reopen(th_pool *pool) {
    th_lock_acquire(&pool->lock);
    return th_pool_unlock(pool, reopen(pool));
}

static size_t count_regions(const th_pool *pool) {
    size_t count = 0;
    TH_LIST_EACH(th_lane, lane, &pool->cache.lanes) {
        count += lane->region_count;
    }
    return count;
}

bool th_pool_relieve(th_pool *pool) {
    th_lock_acquire(&pool->lock);
    const uint64_t committed = th_current(pool, TH_COMMITTED);
    const size_t regions = count_regions(pool);
    (void)th_trim(pool, th_allowed_wait_mode(pool));
    const bool gave = th_current(pool, TH_COMMITTED) < committed || count_regions(pool) < regions;
    th_lock_release(&pool->lock);
    return gave;
}

/* Writing to a page that parent and child share copies it, so the child starts a heap of its own.
 */
static void after_fork_in_child(th_fork_guard *guard) {
    th_pool *pool = TH_CONTAINER(guard, th_pool, api.fork_guard);
    th_book_inherited(pool);
    pool->requests_outside = 0; /* their threads are gone */
    if (th_driver_is_synchronous(pool->driver)) {
        th_streams_inherit(pool);

    } else if (pool->driver->is_lost_at_fork) {
        th_streams_inherit(pool); /* the cache is still the parent's to write to */
    }
}

tally_status th_pool_create(th_driver *driver, const th_pool_owner *owner, const char *options,
                            th_pool **created) {
    th_pool_options chosen = {
        .limit = TH_NO_BOUND,
        .cache_limit = TH_NO_BOUND,
        .virtual_memory = (driver->table.flags & TALLY_BACKEND_VIRTUAL_MEMORY_ON_REQUEST) == 0,
        .stitch = true,
        .red_zone = TH_NO_BOUND,
        .annotate = "auto",
        .host_wait = true};
    TH_TRY(th_options_parse(getenv("TALLYHEAP_CONF"), "TALLYHEAP_CONF", option_table, &chosen));
    TH_TRY(th_options_parse(options, "options", option_table, &chosen));
    TH_TRY(th_events_check_options(&chosen));
    th_pool *pool = calloc(1, sizeof *pool);
    if (pool == NULL || th_lookup_init(&pool->cache.live) != TALLY_OK) {
        free(pool);
        return th_fail_host_memory();
    }
    int64_t device_free = 0;
    int64_t device_total = 0;
    th_driver_memory_info(driver, &device_free, &device_total);
    pool->allocator.ops = &pool_ops;
    pool->stream_mask = th_driver_is_synchronous(driver) ? 0 : UINT64_MAX;
    pool->alignment = driver->table.alignment;
    pool->driver = driver;
    th_host_queue_set(pool, (th_host_queue){0});
    pool->owner = *owner;
    pool->device_total = device_total != TALLY_UNSET ? (uint64_t)device_total : TH_NO_BOUND;
    adopt_options(pool, &chosen);
    th_fork_guard_add(&pool->api.fork_guard, &pool->lock, TH_RANK_POOL, after_fork_in_child);
    th_events_open(pool);
    *created = pool;
    return TALLY_OK;
}

static tally_status prepare_to_end(th_pool *pool) {
    if (pool->requests_outside > 0) {
        return th_fail(TALLY_ERROR_IN_USE,
                       "cannot destroy the allocator on %s: a call on it is in progress",
                       pool->owner.device_name);
    }
    return empty_out(pool, "destroy the allocator");
}

tally_status th_pool_destroy(th_pool *pool) {
    th_lock_acquire(&pool->lock);
    TH_TRY(th_pool_unlock(pool, prepare_to_end(pool)));
    th_events_close(pool);
    th_fork_guard_remove(&pool->api.fork_guard);
    th_view_counters_close(pool);
    th_lookup_destroy(&pool->cache.live);
    th_records_destroy(&pool->blocks);
    th_records_destroy(&pool->cache.uses);
    free(pool->memory.idle.items);
    free(pool);
    return TALLY_OK;
}
