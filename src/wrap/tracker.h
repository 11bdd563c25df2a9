/* What all allocators but pools have in common: they get each block from a source, and record it.
 *
 * The records of all trackers lie in one table, by address. A block that passes through a stack of
 * trackers is recorded on its way out, so its latest record names the outermost of them. One lock
 * guards the table and every tracker's figures, and is never held while a source runs.
 *
 * A thread may have loaded a default just before it was replaced and destroyed. So a tracker that
 * has been a default is never freed: it stays, marked TH_MARK_DESTROYED, and refuses requests. */
#ifndef TH_WRAP_TRACKER_H
#define TH_WRAP_TRACKER_H

#include "base/allocator.h"
#include "ledger/books.h"

#include <tallyheap/allocator.h>

enum { TH_TRACKER_NAME_SIZE = 64 };
#define TH_NO_LIMIT UINT64_MAX

typedef struct th_tracker th_tracker;

typedef struct th_source {
    tally_status (*obtain)(th_tracker *self, uint64_t size, uint64_t alignment, tally_stream stream,
                           void **pointer);
    tally_status (*give_back)(th_tracker *self, void *pointer, uint64_t size, tally_stream stream);
    void (*close)(th_tracker *self); /* may be NULL */
    /* May be NULL. It hears of a request that has failed for good, after the pressure callback. */
    void (*note_oom)(th_tracker *self, uint64_t size, tally_stream stream);
    /* Both NULL, or both set by a wrapper that hands out pointers of its own. */
    void *(*inner_pointer)(th_tracker *self, void *pointer);
    tally_status (*note_use)(th_tracker *self, const void *pointer, tally_stream stream);
    /* The source only passes calls on to `inner`. So `inner` decides whether a block is live, and
     * the blocks lie on its own pages. */
    bool is_inner;
} th_source;

struct th_tracker {
    tally_allocator allocator;
    const th_source *source;
    void *source_state;
    th_books *books; /* or NULL; the source owns them */
    bool has_cache;  /* so `books` know only its blocks and their requested bytes */
    uint64_t limit;
    /* NULL, or the wrapper of which this is a branch. A branch lies over another device's pool,
     * adds to its trunk's counts, and ends with it. */
    th_tracker *trunk;
    char name[TH_TRACKER_NAME_SIZE];

    uint64_t promised_bytes; /* of requests that are with the source now */
    uint64_t calls_in_progress;
    tally_counts counts;
    tally_pressure_callback pressure_callback;
    void *pressure_context;
    th_tracker *next_destroyed;
    _Atomic(th_tracker *) next_branch; /* the chain starts at the trunk, and only grows */
};

TH_INLINE th_tracker *th_tracker_from(tally_allocator *allocator) {
    return TH_CONTAINER(allocator, th_tracker, allocator);
}

/* Copies `model`, of which the fields up to `name` are set, and takes hold of its `inner`. */
tally_status th_tracker_create(const th_tracker *model, tally_allocator **created);

/* For th_allocator_ops. */
tally_status th_tracker_alloc(tally_allocator *self, uint64_t size, uint64_t alignment,
                              tally_stream stream, void **pointer);
tally_status th_tracker_free(tally_allocator *self, void *pointer);
tally_status th_tracker_destroy(tally_allocator *self);
tally_status th_tracker_verify(tally_allocator *self);
tally_status th_tracker_set_pressure_callback(tally_allocator *self,
                                              tally_pressure_callback callback, void *context);

TH_INLINE bool th_is_tracker(const tally_allocator *allocator) {
    return allocator->ops->alloc == th_tracker_alloc;
}

/* Between these two, the tracker is not destroyed. */
tally_status th_tracker_enter(th_tracker *tracker);
tally_status th_tracker_leave(th_tracker *tracker, tally_status status);

/* Reports that this tracker has no room, with the figures that it knows. */
tally_status th_tracker_fail_oom(th_tracker *tracker, uint64_t size, int64_t verdict);
/* Fails unless the block is one of this tracker's. */
tally_status th_tracker_check_block(th_tracker *tracker, const void *pointer);

#endif
