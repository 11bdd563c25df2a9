/* What a wrapper with a source of its own needs from the others. */
#ifndef TH_WRAP_WRAPPERS_H
#define TH_WRAP_WRAPPERS_H

#include "wrap/tracker.h"

/* Makes a tracker that passes every call but alloc and free on to `inner`. */
tally_status th_wrapper_create(tally_allocator *inner, const char *name, const th_tracker *details,
                               tally_allocator **wrapper);

/* The first allocator of a stack that is not a plain counting wrapper. */
tally_allocator *th_beneath_counting(tally_allocator *allocator);
/* Gives a stack of counting wrappers over `pool` that shares its counts with those of `stack`. It
 * is made on the first call, which alone can fail. Calls must not overlap. */
tally_status th_counting_branch(tally_allocator *stack, tally_allocator *pool,
                                tally_allocator **branch);

#endif
