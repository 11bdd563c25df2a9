#ifndef TH_PYTHON_STACK_H
#define TH_PYTHON_STACK_H

#include <tallyheap/events.h>

/* The calling thread's own Python frames, as a tally_stack_callback gives them. */
uint64_t th_python_stack(tally_frame *frames, uint64_t capacity);

#endif
