#include "base/callout.h"

static _Thread_local struct {
    const char *callee;
    unsigned depth;
} callout;

void th_callout_begin(const char *callee) {
    if (callout.depth++ == 0) {
        callout.callee = callee;
    }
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
