/* Finds out where the calling thread is. No lock may be held: a runtime's callback may wait for its
 * interpreter, and the loader for a library that is allocating as it starts. */
#ifndef TH_OBSERVE_RECORD_STACKS_H
#define TH_OBSERVE_RECORD_STACKS_H

#include "observe/record/names.h"

/* False if no runtime has set a callback. */
bool th_stack_from_runtime(th_frame frames[TH_MAX_FRAMES], size_t *count);
/* The return addresses from `caller` outwards. */
size_t th_stack_returns(void *returns[TH_MAX_FRAMES], const void *caller);
/* The module and function of a return address. This is slow, so callers cache the result. */
th_frame th_stack_locate(const void *return_address);

#endif
