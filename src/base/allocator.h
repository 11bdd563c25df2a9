/* What every kind of allocator looks like from outside. */
#ifndef TH_BASE_ALLOCATOR_H
#define TH_BASE_ALLOCATOR_H

#include "base/callout.h"
#include "base/status.h"

#include <stdatomic.h>

/* Larger requests are refused, so that no sum of sizes can overflow. */
#define TH_MAX_SIZE (UINT64_C(1) << 54)
#define TH_MAX_ALIGNMENT TH_GIB

/* The public calls check their arguments first: `alloc` gets a size from 1 to TH_MAX_SIZE and a
 * valid alignment, and no pointer is NULL. Only `alloc`, `free` and `destroy` are required. */
typedef struct th_allocator_ops {
    const char *name;
    tally_status (*alloc)(tally_allocator *self, uint64_t size, uint64_t alignment,
                          tally_stream stream, void **pointer);
    tally_status (*free)(tally_allocator *self, void *pointer);
    tally_status (*destroy)(tally_allocator *self);
    tally_status (*declare_use)(tally_allocator *self, void *pointer, tally_stream stream);
    tally_status (*trim)(tally_allocator *self);
    tally_status (*configure)(tally_allocator *self, const char *options);
    tally_status (*get_stats)(tally_allocator *self, tally_stats *whole_stats);
    tally_status (*reset_peaks)(tally_allocator *self);
    tally_status (*reset_cumulative)(tally_allocator *self);
    tally_status (*verify)(tally_allocator *self);
    tally_status (*set_pressure_callback)(tally_allocator *self, tally_pressure_callback callback,
                                          void *context);
    /* For a wrapper whose pointers are not those of its inner allocator. */
    void *(*inner_pointer)(tally_allocator *self, void *pointer);
} th_allocator_ops;

struct tally_allocator {
    const th_allocator_ops *_Atomic ops; /* a pool swaps its own while stacks are recorded */
    tally_allocator *inner;              /* what a wrapper passes its blocks on to, or NULL */
    /* How many wrappers lie directly over it, and how many kinds and devices it overrides. */
    _Atomic uint32_t wrappers, overrides;
    _Atomic uint32_t marks;
};

/* A mark is never removed, since blocks outlast the override that made them. */
enum {
    TH_MARK_DEFAULT = 1 << 0,     /* has been a default, or beneath one */
    TH_MARK_CPU_DEFAULT = 1 << 1, /* the same, for the CPU: the host can read its blocks */
    TH_MARK_HOST_PAGES = 1 << 2,  /* its blocks are the host backend's pages, and nobody else's */
    TH_MARK_DESTROYED = 1 << 3
};

TH_INLINE bool th_allocator_has(const tally_allocator *allocator, uint32_t mark) {
    return (atomic_load_explicit(&allocator->marks, memory_order_acquire) & mark) != 0;
}

TH_INLINE void th_allocator_mark(tally_allocator *allocator, uint32_t marks) {
    atomic_fetch_or(&allocator->marks, marks);
}

TH_INLINE tally_status th_allocator_check_alive(const tally_allocator *allocator) {
    return th_allocator_has(allocator, TH_MARK_DESTROYED)
               ? th_fail(TALLY_ERROR_INVALID_ARGUMENT, "the allocator has been destroyed")
               : TALLY_OK;
}

/* Turns a wrapper's pointer into that of the allocator at the bottom of its stack. A wrapper may
 * take a lock for this, so the caller holds none, and a callback is refused. */
tally_status th_pointer_beneath(tally_allocator *allocator, void **pointer);

/* Fails while the allocator is an override or has a wrapper over it. */
tally_status th_allocator_check_unheld(const tally_allocator *allocator);

#endif
