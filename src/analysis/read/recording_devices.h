/* Which devices a recording has, for an answer that covers them all. */
#ifndef TH_ANALYSIS_RECORDING_DEVICES_H
#define TH_ANALYSIS_RECORDING_DEVICES_H

#include "analysis/model/trace.h"

/* Fills `devices` with the name of each device that allocated after the recording began, as its
 * texts. The recording must be a whole, plain file. Release `devices` whatever the result. */
bool th_read_allocating_devices(const char *path, th_trace_names *devices, th_message *error);

#endif
