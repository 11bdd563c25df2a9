/* The records of a pool. Unless it says otherwise, a function in this folder expects the pool's
 * lock to be held. */
#ifndef TH_POOL_STATE_H
#define TH_POOL_STATE_H

#include "base/fork.h"
#include "base/options.h"
#include "ledger/books.h"
#include "observe/tools/tools.h"
#include "place/carve.h"
#include "pool/notes.h"
#include "pool/pool.h"

#include <tallyheap/streams.h>

typedef struct th_lane th_lane;
typedef struct th_mapping th_mapping;

/* An event that marks the end of all work queued up to a reading of the pool's clock. */
typedef struct th_fence {
    th_link link;
    void *event;
    uint64_t clock;
    void *default_event; /* NULL until first needed */
    bool covers_default; /* `default_event` marks the default stream's work, and counts too */
} th_fence;

typedef enum th_stream_state {
    TH_STREAM_OPEN,      /* only an open stream is found by its handle */
    TH_STREAM_RETIRED,   /* its last event has been recorded */
    TH_STREAM_INHERITED, /* from before a fork */
    TH_STREAM_HOST       /* stands for the host itself, which is never behind */
} th_stream_state;

typedef struct th_stream {
    th_link link;
    tally_stream handle;
    uint64_t thread; /* whose stream it is, if the handle is a per-thread one; else 0 */
    th_stream_state state;
    bool is_capturing;
    th_lane *own_lane;     /* NULL until its first request */
    th_lane *entered_lane; /* of a private pool, or NULL */
    uint64_t done;         /* its work up to this reading of the clock has finished */
    th_list fences;        /* oldest first */
    th_list uses;          /* of pending blocks, oldest first */
    size_t references;     /* from lanes and uses */
} th_stream;

typedef struct th_private_pool {
    th_link link;
    tally_private_pool id;
    uint64_t references;
    uint64_t entered;     /* streams */
    uint64_t released_at; /* 0 until its last reference and its last stream have gone */
    bool was_entered;
    bool lends;
} th_private_pool;

typedef struct th_workspace {
    th_block *block;
    uint64_t released_at;
    bool is_held;
} th_workspace;

/* A block's use by a stream other than its lane's. */
typedef struct th_use {
    th_link link; /* in the stream's list, once the block is pending */
    struct th_use *next_of_block;
    th_stream *stream;
    th_block *block;
    uint64_t freed_at;
} th_use;

/* The free blocks of one size class in one lane. */
typedef struct th_arena {
    th_column *column;
    th_lane *lane;
    th_size_class size_class;
    th_index index;
} th_arena;

/* The blocks that a stream may reuse without waiting. */
struct th_lane {
    th_link link;
    th_stream *stream;
    th_private_pool *private_pool; /* NULL for a stream's own lane, or once released */
    uint64_t launches_end;         /* a released graph may have work queued up to this stamp */
    size_t region_count;
    th_workspace workspace;
    th_arena arenas[TH_CLASS_COUNT];
};

/* Reserved addresses, or a whole segment. */
typedef struct th_region {
    th_arena *arena;
    th_link link;
    th_span span;
    th_block edge;
    uint64_t handle; /* what the driver calls it */
    bool is_segment;
    uint32_t pins; /* of a segment */
    uint32_t generation;
    th_spans mappings;
    uint64_t backed_end;         /* no address beyond this ever had memory */
    TH_ARRAY(uint8_t) conflicts; /* for each page, how often it gave up its extent */
} th_region;

/* Physical memory. */
typedef struct th_extent {
    th_link link; /* among the pool's loose extents, while it has no mapping */
    uint64_t handle, size;
    th_size_class size_class;
    uint32_t generation;
    th_list mappings;
    th_mapping *holder; /* the one mapping through which it may be in use */
} th_extent;

struct th_mapping {
    th_span span;
    th_link link; /* among its extent's */
    th_extent *extent;
    th_region *region;
    bool is_accessible;
    uint32_t pins;
    /* Set while the extent has other mappings. Only then are the next two kept. */
    bool is_watched;
    uint32_t users; /* the blocks on it that are not free */
    uint64_t used_at;
};

typedef struct th_pin {
    th_link link;
    th_span span;
    th_region *region;
} th_pin;

/* A segment, or the holder of an extent, that lies inside one free block. */
typedef struct th_idle {
    th_block *block;
    th_mapping *mapping; /* NULL for a segment */
    th_span span;
    uint64_t freed_at;
} th_idle;

typedef struct th_pool_options {
    uint64_t limit, cache_limit;
    bool virtual_memory, host_wait, record_at_free, stitch, follow_default_stream;
    uint64_t red_zone; /* TH_NO_BOUND leaves it to the tool */
    char annotate[TH_OPTION_NAME_SIZE];
} th_pool_options;

/* th_block.duties */
enum {
    TH_DUTY_USES = 1 << 0,      /* other streams use it */
    TH_DUTY_BORROWED = 1 << 1,  /* it lies in an arena that is not its own */
    TH_DUTY_NOTES = 1 << 2,     /* th_note_freed must see it */
    TH_DUTY_WATCHED = 1 << 3,   /* it is counted among the users of a mapping */
    TH_DUTY_RECORD = 1 << 4,    /* its free records an event */
    TH_DUTY_WORKSPACE = 1 << 5, /* only the pool frees it */
    TH_DUTY_LENT = 1 << 6,      /* its lane's stream does not use it, and may be gone */
    TH_DUTY_EXPORTED = 1 << 7   /* other processes may hold it */
};

/* th_pool.extras: reasons why every block takes the longer path. */
enum {
    TH_EXTRA_CACHE_LIMIT = 1 << 0,
    TH_EXTRA_NOTES = 1 << 1,
    TH_EXTRA_EVENTS = 1 << 2,
    TH_EXTRA_PIECES = 1 << 3
};

struct th_pool {
    tally_allocator allocator;
    th_lock lock;

    /* What a cache hit needs. */
    th_arena *recent_arenas[TH_CLASS_COUNT]; /* of the lane that was used last, or NULL */
    uint64_t recent_handle;
    uint64_t stream_mask; /* zero where streams are ignored */
    uint64_t alignment;
    uint64_t round_up_by;
    uint64_t clock; /* ticks with each free */
    uint8_t extras;
    th_records blocks;
    th_lookup live;
    th_books books;
    th_notes notes;

    th_driver *driver;
    th_pool_owner owner;
    th_pool_options options;
    uint64_t device_total; /* or TH_NO_BOUND */
    uint64_t memory_calls;
    uint64_t inherited_bytes; /* committed before a fork, by the parent */
    uint64_t workspace_bytes;
    struct {
        uint64_t pools, workspaces; /* what the device's account has been told */
        uint64_t inherited_workspaces;
    } share;
    uint32_t generation; /* forks since the pool was created */
    th_list streams, lanes, regions, loose_extents, spare_fences, private_pools, pins;
    th_list freed_exports;
    uint64_t routes;                /* requests under way that name a private pool */
    uint64_t captures;              /* from tally_capture_begin */
    const th_private_pool *trimmed; /* the one whose memory alone is idle for the moment, or NULL */
    th_records uses;
    TH_ARRAY(th_idle) idle;
    tally_pressure_callback pressure_callback;
    void *pressure_context;
    th_host_queue host_queue;
    uint64_t submitted; /* the driver has been given all work up to this reading of the clock */
    uint32_t requests_outside; /* that have dropped the lock to ask for help */
    bool holds_inherited_cache;
    bool was_short; /* of memory, since the last trim */
    th_fork_guard fork_guard;
    th_emitter emitter;
    th_annotation annotation;
    const th_allocator_ops *plain_ops;
    th_allocator_ops site_ops;
};

/* For the driver calls that handle memory, as opposed to events. */
#define TH_MEMORY_CALL(pool, ...)                                                                  \
    ((pool)->memory_calls++, TH_DRIVER_CALL((pool)->driver, __VA_ARGS__))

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

/* Drop and retake the lock around a callback, which cannot destroy the pool meanwhile. */
static inline void th_pool_step_out(th_pool *pool) {
    pool->requests_outside++;
    th_lock_release(&pool->lock);
}

static inline void th_pool_step_in(th_pool *pool) {
    th_lock_acquire(&pool->lock);
    pool->requests_outside -= pool->requests_outside > 0; /* a fork may have cleared it */
}

TH_INLINE uint64_t th_block_size_for(const th_pool *pool, uint64_t requested) {
    return (requested + pool->round_up_by) & -pool->alignment;
}

TH_INLINE th_size_class th_class_of(uint64_t size) {
    return size > TH_SMALL_LIMIT ? TH_LARGE : TH_SMALL;
}

/* A block is booked by its own size, wherever it lies. */
static inline th_column *th_block_column(th_pool *pool, const th_block *block) {
    return &pool->books.classes[th_class_of(block->size)];
}

static inline th_stream *th_region_stream(const th_region *region) {
    return region->arena->lane->stream;
}

static inline uint64_t th_current(const th_pool *pool, th_quantity quantity) {
    return th_books_current(&pool->books, quantity);
}

/* Chooses the lane that the warm path serves, which may be none. */
static inline void th_set_recent_lane(th_pool *pool, th_lane *lane) {
    pool->recent_arenas[TH_SMALL] = lane != NULL ? &lane->arenas[TH_SMALL] : NULL;
    pool->recent_arenas[TH_LARGE] = lane != NULL ? &lane->arenas[TH_LARGE] : NULL;
}

static inline bool th_has_flag(const th_pool *pool, uint64_t backend_flag) {
    return (pool->driver->table.flags & backend_flag) != 0;
}

static inline bool th_uses_virtual_memory(const th_pool *pool) {
    return pool->options.virtual_memory && th_driver_has_virtual_memory(pool->driver);
}

#endif
