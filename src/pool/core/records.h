/* The records that all folders of the pool share. */
#ifndef TH_POOL_CORE_RECORDS_H
#define TH_POOL_CORE_RECORDS_H

#include "base/array.h"
#include "ledger/books.h"
#include "place/carve.h"

#include <tallyheap/streams.h>

/* What to do about memory whose work is not known to have finished. */
typedef enum th_wait_mode {
    TH_SKIP_BUSY,
    /* Waits for the whole device, which cannot be polled, once all known streams are done. */
    TH_WAIT_IF_IDLE,
    TH_WAIT
} th_wait_mode;

typedef struct th_lane th_lane;
typedef struct th_mapping th_mapping;

/* An event that marks the end of all work queued up to a reading of the pool's clock. */
typedef struct th_fence {
    th_link link;
    void *event;
    uint64_t clock;
    void *default_event; /* NULL until first needed */
    bool covers_default; /* `default_event` marks the default stream's work, and counts too */
    uint32_t waiters;    /* threads in a wait for it, which bar its reuse */
} th_fence;

typedef enum th_stream_state {
    TH_STREAM_OPEN,      /* only an open stream is found by its handle */
    TH_STREAM_RETIRED,   /* its last event has been recorded */
    TH_STREAM_INHERITED, /* from before a fork */
    TH_STREAM_HOST,      /* stands for the host itself, which is never behind */
    TH_STREAM_DEVICE     /* stands for all streams at once. It has no events */
} th_stream_state;

typedef struct th_stream {
    th_entry entry;     /* while it is open: under its handle or, if it has one, its thread */
    th_lane *warm_lane; /* valid while `warm_in` is the cache's epoch */
    uint64_t warm_in;
    th_link link;
    tally_stream handle;
    uint64_t thread; /* whose stream it is, if the handle is a per-thread one; else 0 */
    th_stream_state state;
    bool is_capturing;
    th_lane *own_lane;     /* NULL until its first request */
    th_lane *other_lane;   /* its own lane for the other setting of virtual_memory, or NULL */
    th_lane *closed_lane;  /* holds the regions that its arenas have left, or NULL */
    th_lane *entered_lane; /* of a private pool, or NULL */
    uint64_t done;         /* its work up to this reading of the clock has finished */
    th_list fences;        /* oldest first */
    th_list uses;          /* of pending blocks, oldest first */
    th_link among_users;   /* while it has any */
    size_t references;     /* from lanes, uses and threads that wait for it */
    uint64_t busy_in;      /* the latest search that polled it in vain */
    /* What a wait for this stream would bring. reclaim/wait.c fills it in for each choice. */
    struct {
        uint64_t bytes, clock; /* `bytes` come free once `done` reaches `clock` */
        uint64_t refused_in;
    } offer;
} th_stream;

typedef struct th_private_pool {
    th_entry entry; /* under its id */
    th_link link;   /* among the held ones or the released ones */
    th_list lanes;
    tally_private_pool id;
    uint64_t references;
    uint64_t entered;     /* the streams that are in it now */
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
    uint64_t reserved;         /* bytes of reserved addresses */
    bool has_aliases;          /* it has given or taken one since it last started afresh */
    uint64_t looks;            /* obstacles that windows have met since its last stitch */
    bool has_given_up_aliases; /* then it stitches only under pressure, until a trim */
    uint64_t held_before;      /* its bytes when it last started afresh */
    th_index index;
    struct {
        th_list mappings;
        uint64_t freed_then;
        bool was_filled;
    } idle; /* see memory/idle_list.h */
} th_arena;

/* The blocks that a stream may reuse without waiting. */
struct th_lane {
    th_link link;
    th_link in_group; /* among the public lanes, or those of its private pool */
    th_list regions;
    th_stream *stream;
    th_private_pool *private_pool; /* NULL for a stream's own lane, or once released */
    uint64_t launches_end;         /* a released graph may have work queued up to this stamp */
    size_t region_count;
    uint32_t requests; /* under way. They keep the lane alive while the lock is dropped */
    bool is_closed;    /* it serves no request any more, and only passes its idle extents on */
    bool is_virtual;   /* its regions are reservations, and not segments */
    th_workspace workspace;
    th_arena arenas[TH_CLASS_COUNT];
};

/* What a pool on the CPU remembers of a page. */
typedef struct th_host_page {
    uint32_t freed_in; /* the second of its latest free, or 0 */
    uint32_t zeroed;   /* bytes that callers have wanted zeroed in it, up to a bound */
    uint8_t owners;    /* blocks that have had it since it was last dropped, up to a bound */
    uint8_t advice;
} th_host_page;

typedef struct th_mapping_table {
    th_mapping *last;
    uint64_t base;
    unsigned shift;               /* from an offset to its slot */
    TH_ARRAY(th_mapping *) slots; /* the first mapping that reaches into each, or NULL */
    TH_ARRAY(uint64_t) filled;    /* a bit for each slot */
} th_mapping_table;

/* Reserved addresses, or a whole segment. */
typedef struct th_region {
    /* Reservations rank by age, so that a repeated step passes a later one by whichever way the
     * driver's addresses run. Segments share one rank, and so go by address as PyTorch's do. */
    th_ranked order;
    th_arena *arena;
    th_link link, in_lane;
    th_span span;
    th_block edge;
    uint64_t handle; /* what the driver calls it */
    bool is_segment;
    bool is_leaving; /* a segment on its way back to the driver. Its one block is claimed */
    uint32_t pins;   /* of a segment */
    uint32_t generation;
    th_mapping_table mappings;
    uint64_t backed_end; /* no address beyond this ever had memory */
    struct th_region *next_leaving;
    th_host_page host_pages[]; /* on the CPU only */
} th_region;

/* Physical memory. */
typedef struct th_extent {
    th_link link; /* among the pool's unmapped extents, while it has no mapping */
    uint64_t handle, size;
    th_size_class size_class;
    uint32_t generation;
    th_list mappings;
    th_mapping *active_mapping; /* the one mapping through which it may be in use */
    uint32_t moves;             /* how often it was unmapped to serve elsewhere */
    bool is_contested;          /* two streams have wanted it at once */
    uint32_t open_mappings;     /* those outside closed lanes */
    uint32_t leaving_mappings;
    bool is_leaving; /* it has no mapping, and is on its way back to the driver */
    struct th_extent *next_leaving;
    uint64_t seen_in; /* the latest look at a window, or search for donors, that met it */
} th_extent;

struct th_mapping {
    th_span span;
    th_mapping *before, *after; /* in its region */
    th_link link;               /* among its extent's */
    th_extent *extent;
    th_region *region;
    uint32_t pins;
    bool is_accessible;
    bool is_leaving;  /* about to be unmapped, so no block may come to lie on it */
    bool was_held_up; /* by work at its extent's active mapping, when last wanted */
    bool is_listed;
    /* Set while another mapping may want the extent, and from its listing as idle, or a wait for
     * it, until its next use. `users` and `used_at` are valid only while this is set. */
    bool counts_users;
    uint32_t users; /* the blocks on it that are not free */
    uint64_t used_at;
    th_link among_idle;
    th_mapping *next_leaving, *next_donor;
};

typedef struct th_pin {
    th_entry entry; /* under its address */
    th_span span;
    th_region *region;
} th_pin;

/* A segment, or the active mapping of an extent, that lies inside one free block. */
typedef struct th_idle {
    th_block *block;
    th_mapping *mapping; /* NULL for a segment */
    th_span span;
    uint64_t freed_at;
} th_idle;

/* th_block.flags */
enum {
    TH_BLOCK_HAS_USES = 1 << 0,            /* other streams use it */
    TH_BLOCK_IN_OTHER_ARENA = 1 << 1,      /* it lies in an arena that is not its own */
    TH_BLOCK_TAGGED = 1 << 2,              /* it has a tag */
    TH_BLOCK_ON_ALIAS = 1 << 3,            /* it is counted among the users of a mapping */
    TH_BLOCK_RECORDS_EVENT = 1 << 4,       /* its free records an event */
    TH_BLOCK_IS_WORKSPACE = 1 << 5,        /* only the pool frees it */
    TH_BLOCK_OWNER_STREAM_UNUSED = 1 << 6, /* its lane's stream does not use it, and may be gone */
    TH_BLOCK_EXPORTED = 1 << 7             /* other processes may hold it */
};

#endif
