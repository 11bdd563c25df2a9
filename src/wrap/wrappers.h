/* What a wrapper with a source of its own needs from the others. */
#ifndef TH_WRAP_WRAPPERS_H
#define TH_WRAP_WRAPPERS_H

#include "wrap/tracker.h"

/* Makes a tracker that passes every call but alloc and free on to `inner`. */
tally_status th_wrapper_create(tally_allocator *inner, const char *name, const th_tracker *details,
                               tally_allocator **wrapper);

#endif
