#include "pool/api/options.h"

#include "pool/api/empty.h"
#include "pool/api/subscriptions.h"
#include "pool/cache/lanes.h"
#include "pool/memory/idle.h"
#include "pool/order/handover.h"
#include "pool/order/host_queue.h"
#include "pool/reclaim/cache_limit.h"
#include "pool/reclaim/trim.h"
#include "pool/serve/host.h"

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
    {"undeclared_uses", TH_OPTION_FLAG, offsetof(th_pool_options, undeclared_uses)},
    {"trust_declarations", TH_OPTION_FLAG, offsetof(th_pool_options, trust_declarations)},
    {"huge_pages", TH_OPTION_FLAG, offsetof(th_pool_options, huge_pages)},
    {"annotate", TH_OPTION_NAME, offsetof(th_pool_options, annotate)},
    {"red_zone", TH_OPTION_SIZE, offsetof(th_pool_options, red_zone)},
    {0},
};

/* The event of a free would overtake the work on the host, and later the stream may be gone. */
static tally_status check_options(const th_driver *driver, const th_pool_options *options) {
    if (options->record_at_free && driver->table.drain != NULL) {
        return th_fail(TALLY_ERROR_BAD_OPTION,
                       "record_at_free cannot be used on %s, which keeps work on the host: call "
                       "tally_retire_stream instead",
                       driver->name);
    }
    return th_check_annotation_options(options);
}

tally_status th_options_choose(const th_driver *driver, const char *options,
                               th_pool_options *chosen) {
    *chosen = (th_pool_options){
        .limit = TH_NO_BOUND,
        .cache_limit = TH_NO_BOUND,
        .virtual_memory = (driver->table.flags & TALLY_BACKEND_VIRTUAL_MEMORY_ON_REQUEST) == 0,
        .stitch = true,
        .huge_pages = true,
        .red_zone = TH_NO_BOUND,
        .annotate = "auto",
        .host_wait = true};
    TH_TRY(th_options_parse(getenv("TALLYHEAP_CONF"), "TALLYHEAP_CONF", option_table, chosen));
    TH_TRY(th_options_parse(options, "options", option_table, chosen));
    return check_options(driver, chosen);
}

void th_options_adopt(th_pool *pool, const th_pool_options *options) {
    const bool was_virtual = th_uses_virtual_memory(pool);
    pool->options = *options;
    th_forget_warm_lanes(pool);
    if (th_uses_virtual_memory(pool) != was_virtual)
        th_lanes_switch(pool);
    th_cache_limit_set(pool, th_cache_bound(pool));
}

static bool annotates_anew(const th_pool *pool, const th_pool_options *options) {
    return options->red_zone != pool->options.red_zone ||
           strcmp(options->annotate, pool->options.annotate) != 0;
}

static tally_status check_no_stream_has_entered(const th_pool *pool) {
    TH_LIST_EACH(th_stream, stream, &pool->order.streams) {
        if (stream->entered_lane != NULL) {
            return th_fail(TALLY_ERROR_IN_USE,
                           "cannot change virtual_memory on %s: stream %p is in a private pool",
                           pool->owner.device_name, stream->handle);
        }
    }
    return TALLY_OK;
}

/* What the change is called if it needs an empty pool, or NULL. */
static const char *needs_empty_pool(const th_pool *pool, const th_pool_options *options) {
    return options->record_at_free != pool->options.record_at_free ? "change record_at_free"
           : annotates_anew(pool, options)                         ? "change annotate or red_zone"
                                                                   : NULL;
}

static tally_status parse(const th_pool *pool, const char *text, th_pool_options *options) {
    *options = pool->options;
    TH_TRY(th_options_parse(text, "options", option_table, options));
    TH_TRY(check_options(pool->driver, options));
    return options->virtual_memory != pool->options.virtual_memory
               ? check_no_stream_has_entered(pool)
               : TALLY_OK;
}

static tally_status make_room_for(th_pool *pool, const th_pool_options *options) {
    const char *purpose = needs_empty_pool(pool, options);
    if (purpose != NULL)
        return th_empty_out(pool, purpose);
    /* A cache of the other kind of memory would serve no request. */
    const bool leaves_cache =
        options->virtual_memory != pool->options.virtual_memory && th_current(pool, TH_BLOCKS) == 0;
    return leaves_cache ? th_trim(pool, th_allowed_wait_mode(pool)) : TALLY_OK;
}

static tally_status configure(th_pool *pool, const char *text) {
    th_pool_options options;
    TH_TRY(parse(pool, text, &options));
    TH_TRY(make_room_for(pool, &options));
    /* Making room may have dropped the lock, and let another thread change other options. */
    TH_TRY(parse(pool, text, &options));
    const char *purpose = needs_empty_pool(pool, &options);
    TH_TRY(purpose != NULL ? th_check_empty(pool, purpose) : TALLY_OK);
    const bool annotates = annotates_anew(pool, &options);
    const bool lowers_a_limit =
        options.limit < pool->options.limit || options.cache_limit < pool->options.cache_limit;
    th_options_adopt(pool, &options);
    const th_wait_mode wait_mode = lowers_a_limit ? th_allowed_wait_mode(pool) : TH_SKIP_BUSY;
    if (annotates)
        th_pool_annotate(pool);
    /* The options hold from here on. What the driver will not take back now goes later. */
    const bool holds_too_much = th_current(pool, TH_COMMITTED) > options.limit ||
                                th_current(pool, TH_CACHED) > options.cache_limit;
    if (holds_too_much && wait_mode != TH_SKIP_BUSY)
        (void)th_host_queue_drain(pool, NULL);
    const uint64_t committed = th_current(pool, TH_COMMITTED);
    (void)th_shrink(pool, (th_selection){0}, th_less(committed, options.limit), wait_mode);
    th_cache_limit_apply(pool, wait_mode);
    return TALLY_OK;
}

tally_status th_pool_configure(tally_allocator *self, const char *text) {
    th_pool *pool = th_pool_lock(self);
    return th_pool_unlock(pool, configure(pool, text));
}

void th_pool_expect_undeclared_uses(th_pool *pool) {
    th_lock_acquire(&pool->lock);
    pool->options.undeclared_uses = true;
    th_lock_release(&pool->lock);
}
