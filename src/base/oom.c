#include "base/oom.h"

#include "base/size_text.h"
#include "base/sized.h"

#include <stdio.h>

static const struct {
    const char *name, *meaning;
} verdicts[] = {
    [0] = {"unknown", "the allocator gave no reason"},
    [TALLY_OOM_FULL] = {"full", "live blocks and this request fill the device"},
    [TALLY_OOM_OVER_LIMIT] = {"over_limit", "live blocks and this request reach the limit"},
    [TALLY_OOM_FRAGMENTED] = {"fragmented", "enough is free, but in pieces"},
    [TALLY_OOM_PENDING] = {"pending", "enough was freed, but streams still use it"},
    [TALLY_OOM_HELD_OUTSIDE] = {"held_outside", "other pools or processes hold the rest"},
    [TALLY_OOM_NO_ADDRESSES] = {"no_addresses", "there is memory, but no address space for it"},
};

static _Thread_local tally_oom latest;

static size_t verdict_row(int64_t verdict) {
    return verdict > 0 && (size_t)verdict < TH_COUNT(verdicts) ? (size_t)verdict : 0;
}

const char *tally_oom_verdict_name(int64_t verdict) {
    return verdicts[verdict_row(verdict)].name;
}

static void append_figure(const char *label, int64_t bytes) {
    if (bytes != TALLY_UNSET)
        th_set_message("%s, %s %s", tally_last_error(), label, TH_SIZE(bytes));
}

tally_status th_fail_oom(const char *device_name, const tally_oom *oom) {
    latest = *oom;
    latest.struct_size = sizeof latest;
    th_set_message("out of memory on %s (%s): %s. Request %s", device_name,
                   tally_oom_verdict_name(oom->verdict),
                   verdicts[verdict_row(oom->verdict)].meaning, TH_SIZE(oom->request_bytes));
    append_figure("allocated", oom->allocated_bytes);
    append_figure("pending", oom->pending_bytes);
    append_figure("cached", oom->cached_bytes);
    append_figure("largest free range", oom->largest_free_bytes);
    append_figure("limit", oom->limit_bytes);
    append_figure("device free", oom->device_free_bytes);
    append_figure("device total", oom->device_total_bytes);
    return TALLY_ERROR_OUT_OF_MEMORY;
}

tally_status tally_last_oom(tally_oom *oom) {
    if (latest.struct_size == 0)
        return th_fail(TALLY_ERROR_INVALID_ARGUMENT, "this thread has not run out of memory");
    return th_sized_write(oom, &latest, sizeof latest, "oom");
}
