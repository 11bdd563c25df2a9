/* The calls that one pass of a replay makes, drawn from a trace once and played many times. */
#ifndef TH_ANALYSIS_SCRIPT_H
#define TH_ANALYSIS_SCRIPT_H

#include "analysis/replay/call.h"
#include "analysis/replay/shortage.h"

/* The search in a report replays only so many events, since it does so some twenty times. */
enum { TH_EVENTS_BEFORE_FAILURE = 200000 };

/* The most that the calls ask for at once. */
typedef struct th_demand {
    uint64_t requested_bytes;
    uint64_t
        least_bytes; /* with the idle memory of private pools, so no allocator does with less */
} th_demand;

typedef struct th_script {
    const th_trace *trace;
    TH_ARRAY(th_call) calls;
    size_t slot_count;
    size_t pool_count; /* above the highest private pool, or 0 if there is none */
    th_demand as_recorded, with_failed_request;
    bool has_failed_request;
    th_shortage shortage;  /* if the trace has a failure */
    uint64_t skipped_peak; /* of the events that TH_UP_TO_FAILURE left out */
} th_script;

typedef enum th_script_scope {
    TH_WHOLE_TRACE,  /* with the last failed request, if that was the end of the program */
    TH_UP_TO_FAILURE /* the last failed request, and TH_EVENTS_BEFORE_FAILURE events at most */
} th_script_scope;

th_script th_script_of(const th_trace *trace, th_script_scope scope);
void th_script_release(th_script *script);

/* Where to find a call in the file. The trace must still have its events. */
th_message th_script_locate(const th_script *script, size_t index);
/* The trace's allocations and frees among the first `count` calls. */
size_t th_script_events(const th_script *script, size_t count);

/* A capacity that puts no pressure on the allocator. */
uint64_t th_roomy_capacity(th_demand demand);

#endif
