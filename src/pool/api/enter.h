/* From a caller's allocator to the pool beneath it. */
#ifndef TH_POOL_API_ENTER_H
#define TH_POOL_API_ENTER_H

#include "pool/core/state.h"

/* The pool behind a caller's allocator, locked. `call` names the caller in an error. */
tally_status th_pool_enter(tally_allocator *allocator, const char *call, th_pool **pool);

#endif
