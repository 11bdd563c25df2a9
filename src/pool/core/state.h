/* The state of a pool.
 *
 * The folders of src/pool are ordered: core, order, account, memory, cache, reclaim, policy, serve,
 * api. Each calls only those before it, and alone writes the struct that bears its name. A function
 * outside api/ expects the pool's lock to be held, unless it says otherwise. */
#ifndef TH_POOL_CORE_STATE_H
#define TH_POOL_CORE_STATE_H

#include "base/fork.h"
#include "base/options.h"
#include "ledger/combined.h"
#include "ledger/tags.h"
#include "ledger/torch.h"
#include "ledger/xla.h"
#include "observe/tools/tools.h"
#include "pool/core/records.h"
#include "pool/core/stitch_history.h"
#include "pool/pool.h"

#include <pthread.h>

typedef struct th_pool_options {
    uint64_t limit, cache_limit;
    bool virtual_memory, host_wait, record_at_free, stitch, follow_default_stream;
    bool undeclared_uses, trust_declarations, huge_pages;
    uint64_t red_zone; /* TH_NO_BOUND leaves it to the tool */
    char annotate[TH_OPTION_NAME_SIZE];
} th_pool_options;

/* th_pool.slow_path_reasons: reasons why every block takes the longer path. */
enum {
    TH_SLOW_CACHE_LIMIT = 1 << 0,
    TH_SLOW_VIEW_COUNTERS = 1 << 1,
    TH_SLOW_EVENTS = 1 << 2,
    TH_SLOW_INACTIVE_SPLIT = 1 << 3,
    TH_SLOW_HOST = 1 << 4,     /* always set on the CPU, whose idle pages age */
    TH_SLOW_INHERITED = 1 << 5 /* a free must look whether its block is the parent's */
};

/* All zero in a new pool. */
typedef struct th_view_counters {
    th_xla_counters xla;
    th_torch_counters torch;
    th_tags tags;
    th_list taggers; /* the threads that have a tag set */
    pthread_key_t tagger_key;
    bool has_tagger_key;
} th_view_counters;

/* In each of the next three structs, the fields that a cache hit needs come first. */
typedef struct th_pool_cache {
    th_arena *recent_arenas[TH_CLASS_COUNT]; /* of the lane that was used last, or NULL */
    uint64_t recent_handle;
    th_lookup live;
    uint64_t epoch;    /* rises whenever a stream may have changed its lane */
    uint64_t bypasses; /* routes and rights of way, which switch the warm path off */
    th_records uses;
    th_list lanes, freed_exports;
    th_list public_lanes; /* in the order in which searches ask them */
    uint64_t public_lane_count;
    th_stitch_history stitching[TH_CLASS_COUNT]; /* since the last trim */
    th_list held_pools, released_pools;
    th_lookup private_pools; /* of both kinds */
    th_list users;           /* the streams for which a pending block waits */
} th_pool_cache;

typedef struct th_pool_order {
    uint64_t clock;     /* ticks with each free */
    uint64_t submitted; /* the driver has been given all work up to this reading of the clock */
    uint64_t captures;  /* from tally_capture_begin */
    th_host_queue host_queue;
    th_lookup open_streams, per_thread_streams;
    uint64_t streams_until_sweep;
    th_list streams, spare_fences;
    th_stream whole_device; /* not in the list */
    uint64_t searches;
} th_pool_order;

typedef struct th_pool_account {
    uint8_t slow_path_reasons;
    th_live live; /* the allocated bytes of the blocks that this process made */
    th_books books;
    th_view_counters view_counters;
    uint64_t inherited_bytes; /* committed before a fork, by the parent */
    uint64_t workspace_bytes;
    struct {
        uint64_t pools, workspaces; /* what the device's account has been told */
        uint64_t inherited_workspaces;
    } share;
    uint32_t generation; /* forks since the pool was created */
    th_list observers;
    th_combined *combined; /* from the first observer on */
} th_pool_account;

typedef struct th_pool_memory {
    th_list regions, unmapped_extents;
    th_lookup pins;
    uint64_t memory_calls;
    uint64_t promised;   /* bytes of segments that the driver is being asked for */
    uint64_t mapped;     /* bytes of addresses that have memory */
    uint32_t reopenings; /* calls of th_mappings_reopen, during which no mapping may go */
    TH_ARRAY(th_idle) idle;
} th_pool_memory;

typedef struct th_pool_reclaim {
    bool under_pressure; /* the pool has been short of memory since the last trim */
    bool owes_cache;     /* the cache is over its limit with memory that was still busy */

    size_t calls_until_scan;  /* until the next look for that memory */
    uint32_t shed_generation; /* the latest whose inherited cache has been given back */

    uint64_t cache_bound; /* the option cache_limit, or less under a limit on addresses */
} th_pool_reclaim;

typedef struct th_pool_serve_state {
    th_list precedence; /* requests that have right of way, oldest first */

    struct th_host_history *host; /* NULL but on the CPU */
} th_pool_serve_state;

typedef struct th_pool_api {
    th_fork_guard fork_guard;
    th_emitter emitter;
    th_annotation annotation;
    th_sink combining_sink;
    const th_allocator_ops *plain_ops;
    th_allocator_ops site_ops;
    tally_pressure_callback pressure_callback;
    void *pressure_context;
} th_pool_api;

struct th_pool {
    tally_allocator allocator;
    th_lock lock;
    th_records blocks;
    uint64_t stream_mask; /* zero where streams are ignored */
    uint64_t alignment;
    uint64_t round_up_by;
    th_pool_cache cache;
    th_pool_order order;
    th_pool_account account;
    th_pool_memory memory;
    th_pool_reclaim reclaim;
    th_pool_serve_state serve;
    th_pool_api api;

    /* api/ sets these, and stream_mask, alignment and round_up_by. */
    th_driver *driver;
    th_pool_owner owner;
    th_pool_options options;
    uint64_t device_total; /* or TH_NO_BOUND */

    /* core/unlocked.c keeps these. */
    uint32_t calls_outside; /* calls that have dropped the lock, and will take it again */
    th_list changes;        /* oldest first */
    uint64_t changes_ever;
};

#define TH_ASSERT_LOCKED(pool) TH_LOCK_CHECK(th_lock_check_held(&(pool)->lock))

TH_INLINE th_pool *th_pool_from(tally_allocator *allocator) {
    return TH_CONTAINER(allocator, th_pool, allocator);
}

static inline th_pool *th_pool_lock(tally_allocator *allocator) {
    th_pool *pool = th_pool_from(allocator);
    th_lock_acquire(&pool->lock);
    return pool;
}

static inline tally_status th_pool_unlock(th_pool *pool, tally_status status) {
    th_lock_release(&pool->lock);
    return status;
}

TH_INLINE uint64_t th_block_size_for(const th_pool *pool, uint64_t requested) {
    return (requested + pool->round_up_by) & -pool->alignment;
}

/* A block is booked by its own size, wherever it lies. */
static inline th_column *th_block_column(th_pool *pool, const th_block *block) {
    return &pool->account.books.classes[th_class_of(block->size)];
}

static inline th_stream *th_region_stream(const th_region *region) {
    return region->arena->lane->stream;
}

/* The first of a live block's uses by other streams, or NULL. */
static inline th_use *th_block_uses(const th_block *block) {
    return (block->flags & TH_BLOCK_HAS_USES) != 0 ? block->used.uses : NULL;
}

/* NULL unless a live block starts at `address`. */
static inline th_block *th_live_block_at(const th_pool *pool, uint64_t address) {
    return (th_block *)*th_lookup_slot(&pool->cache.live, address);
}

/* 0 for a public lane. */
static inline tally_private_pool th_private_pool_of(const th_lane *lane) {
    return lane->private_pool != NULL ? lane->private_pool->id : 0;
}

static inline bool th_is_spare(const th_mapping *mapping) {
    return mapping->extent->active_mapping != mapping;
}

static inline bool th_is_closed(const th_mapping *mapping) {
    return mapping->region->arena->lane->is_closed;
}

static inline uint64_t th_current(const th_pool *pool, th_quantity quantity) {
    TH_ASSERT_LOCKED(pool);
    return th_books_current(&pool->account.books, quantity);
}

/* The books that callers read, with observed memory. The pool's own decisions use th_current. */
static inline th_books *th_public_books(th_pool *pool) {
    return pool->account.combined != NULL ? &pool->account.combined->books : &pool->account.books;
}

static inline bool th_has_flag(const th_pool *pool, uint64_t backend_flag) {
    return (pool->driver->table.flags & backend_flag) != 0;
}

static inline bool th_is_host(const th_pool *pool) {
    return pool->owner.device == TALLY_CPU;
}

static inline bool th_uses_virtual_memory(const th_pool *pool) {
    return pool->options.virtual_memory && th_driver_has_virtual_memory(pool->driver);
}

#endif
