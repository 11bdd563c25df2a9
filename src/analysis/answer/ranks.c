#include "analysis/answer/ranks.h"

/* Peaks within a twentieth of the median are alike. */
enum { ALIKE_WITHIN = 20 };

typedef struct ranked {
    uint64_t value;
    size_t report;
} ranked;

static uint64_t value_of(const th_member *member, th_oddity aspect) {
    const th_trace *trace = &member->trace;
    switch (aspect) {
    case TH_ODD_OOM:
        return th_member_has_failed(member);
    case TH_ODD_LEAK:
        return th_member_leaks(member);
    case TH_ODD_COMMITTED:
        return trace->recording.is_known ? trace->recording.peak_committed_bytes : 0;
    default:
        return trace->peak_requested_bytes;
    }
}

static int by_value(const void *left, const void *right) {
    const ranked *a = left, *b = right;
    return a->value != b->value ? TH_COMPARE(a->value, b->value) : TH_COMPARE(a->report, b->report);
}

static void rank_by(const th_job_files *job, th_oddity aspect, ranked *order, size_t count) {
    for (size_t i = 0; i < count; i++)
        order[i].value = value_of(job->compared.items[order[i].report], aspect);
    th_sort(order, count, sizeof *order, by_value);
}

/* Other processes take part only while no rank has a finding, or they would move the median. */
static size_t list_candidates(const th_job_files *job, ranked *order) {
    th_member *const *all = job->compared.items;
    bool ranks_only = false;
    size_t count = 0;
    for (size_t i = 0; i < job->compared.count; i++)
        ranks_only |= all[i]->role == TH_ROLE_RANK &&
                      (th_member_has_failed(all[i]) || th_member_leaks(all[i]));
    for (size_t i = 0; i < job->compared.count; i++)
        if (!all[i]->is_outdone && (!ranks_only || all[i]->role == TH_ROLE_RANK))
            order[count++].report = i;
    return count;
}

/* The one farthest from the median, or TH_NOWHERE. Lacking a failure or a figure is not odd. */
static size_t find_outlier(const ranked *order, size_t count, th_oddity aspect) {
    uint64_t median = order[(count - 1) / 2].value;
    uint64_t above = order[count - 1].value - median;
    uint64_t below = aspect == TH_ODD_REQUESTED ? median - order[0].value : 0;
    if (th_max(above, below) <= median / ALIKE_WITHIN || (aspect == TH_ODD_COMMITTED && !median))
        return TH_NOWHERE;
    return order[above >= below ? count - 1 : 0].report;
}

static size_t first_with(const th_job_files *job, th_oddity finding, size_t otherwise) {
    for (size_t i = 0; i < job->compared.count; i++)
        if (value_of(job->compared.items[i], finding))
            return i;
    return otherwise;
}

th_odd_one th_find_odd_one(const th_job_files *job) {
    ranked *order = th_zeroed(job->compared.count, sizeof *order);
    size_t count = list_candidates(job, order);
    th_odd_one found = {.odd = TH_NOWHERE};
    for (th_oddity aspect = TH_ODD_OOM; aspect <= TH_ODD_COMMITTED && !found.reason; aspect++) {
        rank_by(job, aspect, order, count);
        found.odd = find_outlier(order, count, aspect);
        found.reason = found.odd == TH_NOWHERE ? TH_ODD_NONE : aspect;
        /* A failure or a leak that most ranks share matters more than any difference. */
        if (aspect <= TH_ODD_LEAK && order[count - 1].value)
            break;
    }
    rank_by(job, TH_ODD_REQUESTED, order, count);
    if (!found.reason)
        found.odd =
            first_with(job, TH_ODD_OOM, first_with(job, TH_ODD_LEAK, order[count - 1].report));
    size_t median = (count - 1) / 2;
    found.typical = order[median + (count > 1 && order[median].report == found.odd)].report;
    free(order);
    return found;
}
