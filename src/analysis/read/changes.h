/* Builds a trace from what profilers record: changes of memory in a window of time, each perhaps
 * with the allocator's totals after it. The window misses what was live before it, and what other
 * threads did. So the totals are trusted first, and blocks without a stack are invented to make up
 * the difference. */
#ifndef TH_ANALYSIS_CHANGES_H
#define TH_ANALYSIS_CHANGES_H

#include "analysis/model/trace.h"

typedef struct th_change {
    th_trace_event event; /* ALLOC, FREE, OOM, STEP, or COMMITTED for totals alone */
    th_trace_block block;
    uint64_t key; /* pairs a FREE with its ALLOC; with 0 it takes the latest of its size */
    int64_t allocated, reserved; /* or TALLY_UNSET */
    uint32_t device;             /* a text such as "cuda:0" or "cpu", or 0 for a STEP */
    uint32_t order;
} th_change;

typedef TH_ARRAY(th_change) th_changes;

/* Changes at one time keep the order in which they were added. */
void th_add_change(th_changes *changes, th_change change);
void th_sort_changes(th_changes *changes);
/* The changes must be sorted, and at least one must not be a STEP. `wanted` is a name or an index.
 * Without it the device is one that ran out of memory, or else the busiest, and the CPU comes
 * last. */
bool th_trace_from_changes(const th_changes *changes, const char *wanted, th_trace *trace,
                           th_message *error);

bool th_is_cpu(const th_trace_names *names, uint32_t device);

#endif
