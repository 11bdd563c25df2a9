/* What every kind of allocator looks like from outside. */
#ifndef TH_BASE_ALLOCATOR_H
#define TH_BASE_ALLOCATOR_H

#include "base/status.h"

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
} th_allocator_ops;

struct tally_allocator {
    const th_allocator_ops *ops;
    tally_allocator *inner; /* what a wrapper passes its blocks on to, or NULL */
};

#endif
