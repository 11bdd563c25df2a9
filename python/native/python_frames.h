/* Reads the calling thread's Python frames without the GIL.
 *
 * Waiting for the GIL in an allocation can deadlock: torch.multinomial allocates under its
 * generator's mutex, which manual_seed takes with the GIL held. No public call avoids that wait.
 * But only a thread itself changes its chain of frames, and each frame keeps its code alive. */
#ifndef TH_PYTHON_FRAMES_H
#define TH_PYTHON_FRAMES_H

#include <tallyheap/events.h>

typedef struct th_python_layout th_python_layout;

/* NULL for a release or a build of Python whose structs are unknown. The caller holds the GIL. */
const th_python_layout *th_python_layout_find(void);
/* As a tally_stack_callback. `thread` is the caller's PyThreadState. */
uint64_t th_python_frames_read(const th_python_layout *layout, const void *thread,
                               tally_frame *frames, uint64_t capacity);

#endif
