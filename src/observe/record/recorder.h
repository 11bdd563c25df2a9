/* The process's one recording. The caller of these holds no pool's lock. */
#ifndef TH_OBSERVE_RECORD_RECORDER_H
#define TH_OBSERVE_RECORD_RECORDER_H

#include "base/compiler.h"

/* Set by `tallyheap run` to "ITS PID;OPTIONS;PATH". */
#define TH_RECORD_VARIABLE "_TALLYHEAP_RECORD"

/* The first call starts the recording that the environment asks for, if any. */
void th_recorder_obey_environment(void);

/* A stack and a label, and the recording that numbered them. */
typedef struct th_site {
    uint64_t recording, stack, module;
    uint32_t kind, phase;
} th_site;

/* Between these two, the thread's allocations belong to the place from which the library was
 * called. The first returns what the second takes, since a pressure callback may allocate too. */
th_site th_site_enter(const void *caller);
void th_site_leave(th_site former);

#endif
