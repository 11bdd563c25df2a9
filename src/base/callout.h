/* Marks the time that a thread spends in a backend or a subscriber. The library holds locks then,
 * so a call back into it must be refused before it waits for one. */
#ifndef TH_BASE_CALLOUT_H
#define TH_BASE_CALLOUT_H

#include "base/status.h"

/* Each begin has its end. `callee` is a literal, such as "a backend". */
void th_callout_begin(const char *callee);
void th_callout_end(void);

bool th_is_in_callout(void);
/* Every public call asks this before it waits for a lock of TH_RANK_POOL or earlier. */
tally_status th_check_not_in_callout(void);

/* Runs a pressure callback, which may call the library, so the caller holds no lock. True if the
 * callback says that it freed something. */
bool th_run_pressure_callback(tally_pressure_callback callback, void *context,
                              const tally_oom *oom);
/* How many pressure callbacks this thread is inside. */
unsigned th_pressure_depth(void);

#endif
