#include "base/callout.h"

static _Thread_local struct {
    const char *callee;
    unsigned depth;
} callout;

void th_callout_begin(const char *callee) {
    if (callout.depth++ == 0)
        callout.callee = callee;
}

void th_callout_end(void) {
    callout.depth--;
}

bool th_is_in_callout(void) {
    return callout.depth > 0;
}

tally_status th_check_not_in_callout(void) {
    return callout.depth == 0
               ? TALLY_OK
               : th_fail(TALLY_ERROR_IN_USE,
                         "%s cannot call tallyheap from its callback, which runs with locks held",
                         callout.callee);
}

static _Thread_local unsigned pressure_depth;

bool th_run_pressure_callback(tally_pressure_callback callback, void *context,
                              const tally_oom *oom) {
    pressure_depth++;
    const bool has_freed = callback(context, oom) != 0;
    pressure_depth--;
    return has_freed;
}

unsigned th_pressure_depth(void) {
    return pressure_depth;
}
