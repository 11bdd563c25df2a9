#include "analysis/answer/message.h"

#include "analysis/model/trace.h"

/* The most that a process's context and kernels take outside its allocator, on a large card. */
#define USUAL_CONTEXT ((int64_t)(1536 * TH_MIB))

/* The driver refuses requests for about this much of what it reports as free. */
#define DRIVER_SLACK ((int64_t)(64 * TH_MIB))

/* Some memory always goes elsewhere, and on a full card it would cover the last small request. So a
 * holder is mentioned, or blamed, only from these fractions of the device on. */
enum { WORTH_A_MENTION = 32, ALLOCATOR_TO_BLAME = 16, OUTSIDERS_TO_BLAME = 10 };

static bool is_set(int64_t figure) {
    return figure != TALLY_UNSET;
}

static int64_t at_least_0(int64_t bytes) {
    return bytes > 0 ? bytes : 0;
}

/* Where the message lacks the cache, the allocator held at least its tensors. */
static int64_t least_reserved(const int64_t *figures) {
    return figures[is_set(figures[TH_FIGURE_RESERVED]) ? TH_FIGURE_RESERVED : TH_FIGURE_ALLOCATED];
}

static void split_device(const int64_t *figures, int64_t *held) {
    int64_t total = figures[TH_FIGURE_TOTAL], free_bytes = figures[TH_FIGURE_FREE];
    int64_t own = figures[TH_FIGURE_THIS_PROCESS], others = figures[TH_FIGURE_OTHER_PROCESSES];
    int64_t reserved = least_reserved(figures);
    held[TH_CAUSE_THIS_JOB] = figures[TH_FIGURE_ALLOCATED];
    held[TH_CAUSE_CACHE] = figures[TH_FIGURE_CACHED];
    held[TH_CAUSE_PRIVATE_POOL] = figures[TH_FIGURE_PRIVATE];
    held[TH_CAUSE_NON_PYTORCH] = figures[TH_FIGURE_NON_PYTORCH];
    if (!is_set(total) || !is_set(free_bytes) || !is_set(reserved))
        return;
    int64_t outside = at_least_0(total - free_bytes - reserved);
    if (is_set(own)) {
        /* In a message that is cut off before its cache, the rest of this process may be that. */
        th_cause rest =
            is_set(figures[TH_FIGURE_RESERVED]) ? TH_CAUSE_NON_PYTORCH : TH_CAUSE_OUTSIDE;
        held[rest] = (int64_t)th_min((uint64_t)at_least_0(own - reserved), (uint64_t)outside);
        /* The message's list misses the processes of other containers, so subtract instead. */
        held[TH_CAUSE_OTHER_PROCESS] = outside - held[rest];
    } else if (is_set(others)) {
        held[TH_CAUSE_OTHER_PROCESS] = (int64_t)th_min((uint64_t)others, (uint64_t)outside);
        held[TH_CAUSE_OUTSIDE] = outside - held[TH_CAUSE_OTHER_PROCESS];
    } else {
        held[TH_CAUSE_OUTSIDE] = outside;
    }
}

/* PyTorch goes on counting memory that is no longer on the device, as when vLLM sleeps. Then only
 * the driver's figures split the device. */
static void discount_absent_memory(const int64_t *figures, th_diagnosis *d) {
    int64_t total = figures[TH_FIGURE_TOTAL], free_bytes = figures[TH_FIGURE_FREE];
    int64_t own = figures[TH_FIGURE_THIS_PROCESS], reserved = figures[TH_FIGURE_RESERVED];
    if (!is_set(total) || !is_set(free_bytes) || !is_set(own) || !is_set(reserved) ||
        reserved - own <= total / WORTH_A_MENTION)
        return;
    d->absent = reserved - own;
    d->held[TH_CAUSE_NON_PYTORCH] = TALLY_UNSET;
    d->held[TH_CAUSE_OTHER_PROCESS] = at_least_0(total - free_bytes - own);
}

static th_cause stated_cause(int64_t verdict) {
    static const th_cause causes[TALLY_OOM_NO_ADDRESSES + 1] = {
        [TALLY_OOM_FULL] = TH_CAUSE_THIS_JOB,
        [TALLY_OOM_OVER_LIMIT] = TH_CAUSE_LIMIT,
        [TALLY_OOM_FRAGMENTED] = TH_CAUSE_CACHE,
        [TALLY_OOM_PENDING] = TH_CAUSE_CACHE,
        [TALLY_OOM_HELD_OUTSIDE] = TH_CAUSE_OUTSIDE};
    return causes[verdict];
}

/* The holders up to `last_holder` are to blame if what they could give up covers the lack. If not,
 * the cause is `otherwise`. */
static void blame(th_diagnosis *d, int64_t room, th_cause last_holder, th_cause otherwise) {
    int64_t spare[TH_CAUSE_COUNT] = {0}, sum = 0;
    th_cause first = TH_CAUSE_UNKNOWN, second = TH_CAUSE_UNKNOWN;
    for (th_cause c = TH_CAUSE_CACHE; c <= last_holder; c++) {
        int64_t needed = c < TH_CAUSE_NON_PYTORCH   ? 0
                         : room / 3 < USUAL_CONTEXT ? room / 3
                                                    : USUAL_CONTEXT;
        if (d->held[c] <= needed + room / WORTH_A_MENTION ||
            (d->absent && c <= TH_CAUSE_PRIVATE_POOL))
            continue;
        sum += spare[c] = d->held[c] - needed;
        second = spare[c] > spare[first] ? first : spare[c] > spare[second] ? c : second;
        first = spare[c] > spare[first] ? c : first;
    }
    int64_t enough =
        room / (first <= TH_CAUSE_PRIVATE_POOL ? ALLOCATOR_TO_BLAME : OUTSIDERS_TO_BLAME);
    bool is_to_blame = sum > enough && sum >= d->lacking;
    d->cause = is_to_blame ? first : otherwise;
    d->second = is_to_blame ? second : first;
}

th_diagnosis th_diagnose(const th_oom_message *message) {
    const int64_t *figures = message->figures;
    int64_t request = figures[TH_FIGURE_REQUEST], total = figures[TH_FIGURE_TOTAL];
    int64_t limit = figures[TH_FIGURE_LIMIT], free_bytes = figures[TH_FIGURE_FREE];
    int64_t reserved = least_reserved(figures);
    th_diagnosis d = {.lacking = TALLY_UNSET};
    for (th_cause c = 0; c < TH_CAUSE_COUNT; c++)
        d.held[c] = TALLY_UNSET;
    split_device(figures, d.held);
    discount_absent_memory(figures, &d);
    if (!is_set(request))
        return d;
    int64_t over_limit = is_set(limit) && is_set(reserved) ? reserved + request - limit : 0;
    int64_t over_device = is_set(free_bytes) ? request - free_bytes : 0;
    if (over_limit > 0 || over_device > 0)
        d.lacking = over_limit > over_device ? over_limit : over_device;

    int64_t tensors = at_least_0(at_least_0(d.held[TH_CAUSE_THIS_JOB]) - d.absent);
    bool exceeds_device = is_set(total) && tensors + request > total;
    if (message->verdict)
        d.cause = stated_cause(message->verdict);
    else if (request > (int64_t)TH_TRACE_MAX_BYTES)
        d.cause = TH_CAUSE_THIS_JOB;
    else if (!exceeds_device && over_limit > 0 && over_limit > over_device)
        blame(&d, limit, TH_CAUSE_PRIVATE_POOL, TH_CAUSE_LIMIT);
    else if (is_set(free_bytes) && over_device > -DRIVER_SLACK && is_set(total) &&
             is_set(figures[TH_FIGURE_ALLOCATED]))
        blame(&d, total, TH_CAUSE_OUTSIDE, TH_CAUSE_THIS_JOB);
    else if (message->is_at_limit || message->exceeds_segment ||
             (message->part == TH_PART_MPS && is_set(limit)))
        d.cause = TH_CAUSE_LIMIT;
    if (message->part == TH_PART_MPS && is_set(limit) &&
        d.held[TH_CAUSE_NON_PYTORCH] > limit / WORTH_A_MENTION)
        d.second = TH_CAUSE_NON_PYTORCH;
    if (exceeds_device && !message->verdict && d.cause != TH_CAUSE_THIS_JOB) {
        d.second = d.cause;
        d.cause = TH_CAUSE_THIS_JOB;
    }
    /* Neither backend:cudaMallocAsync nor a message that is cut off says what the allocator holds
     * idle, so nobody outside it is blamed. */
    if (!message->verdict && !is_set(figures[TH_FIGURE_RESERVED])) {
        d.cause = d.cause == TH_CAUSE_OUTSIDE ? TH_CAUSE_UNKNOWN : d.cause;
        d.second = TH_CAUSE_UNKNOWN;
    }
    return d;
}
