/* For an accelerator, autograd works on a thread of its own, which has no Python frames. It borrows
 * those of the thread that called backward() and now waits for it. */
#ifndef TH_BACKWARD_THREAD_H
#define TH_BACKWARD_THREAD_H

#include <stdbool.h>
#include <tallyheap/events.h>

bool th_is_backward_thread(void);
/* Around each call of backward() by a thread of the program, with that call's stack. */
void th_backward_begin(const tally_frame *frames, uint64_t count);
void th_backward_end(void);
bool th_backward_is_running(void);
/* As a tally_stack_callback. None on another thread, or while threads have called backward() from
 * different places, since autograd may then be working for any of them. */
uint64_t th_backward_callers(tally_frame *frames, uint64_t capacity);

enum { TH_BACKWARD_MAX_FRAMES = 128 };

#endif
