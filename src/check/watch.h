/* Stands between the suite and a backend, to know which callback is running and what is held. */
#ifndef TH_CHECK_WATCH_H
#define TH_CHECK_WATCH_H

#include "check/rule.h"

/* Replaces the table's callbacks. One table per process. */
void th_watch(tally_backend *table);

/* Brackets a call into the backend, so that a crash or a hang can be charged to it. */
void th_watch_enter(const char *call);
void th_watch_leave(void);

uint64_t th_watch_calls(void);
/* Segments, reservations, extents and mappings that were made and not yet given back. */
int64_t th_watch_holdings(void);

#endif
