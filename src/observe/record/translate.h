/* What a trace says about an event, and about the process. */
#ifndef TH_OBSERVE_RECORD_TRANSLATE_H
#define TH_OBSERVE_RECORD_TRANSLATE_H

#include "observe/record/names.h"
#include "observe/record/recorder.h"

/* Sets all but the record's time. False for a kind of event that traces leave out. */
bool th_record_event(th_record *record, const tally_event *event, const th_site *site,
                     th_names *names);
th_record th_record_process(uint64_t stacks, uint64_t last, th_names *names);

#endif
