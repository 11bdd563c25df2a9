/* How running out of memory is reported. */
#ifndef TH_BASE_OOM_H
#define TH_BASE_OOM_H

#include "base/status.h"

/* Keeps the figures for tally_last_oom, words them, and returns TALLY_ERROR_OUT_OF_MEMORY. */
TH_COLD tally_status th_fail_oom(const char *device_name, const tally_oom *oom);

#endif
