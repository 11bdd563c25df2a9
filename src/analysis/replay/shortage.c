#include "analysis/replay/shortage.h"

/* PyTorch asks the driver for up to this much more than the request. */
#define SEGMENT_SLACK (20 * TH_MIB)

enum {
    /* Pieces under a twentieth of the room matter only to a job that has stopped growing. */
    FEW_PIECES_SHARE = 20,
    /* Pieces that take a quarter of it are a cause whatever the job was doing. */
    MANY_PIECES_SHARE = 4,
    /* A job that leaves less than a tenth of it spare has all but filled it. */
    SPARE_SHARE = 10,
    /* One climb may be the loading of a model. Layers and leaks climb again and again. */
    STEADY_CLIMBS = 2,
    /* A handler that reports the error and exits makes a few allocations of its own. */
    AFTERMATH_SHARE = 100
};

static uint64_t live_bytes(const th_levels *levels) {
    return levels->requested - levels->retired + levels->rounding;
}

/* Measures a step's peak from where it makes the request that later fails, since any loading before
 * that need not come again. A block that is freed at once is left out too: in the first step, cuDNN
 * tries workspaces as large as the device allows. */
static void follow_step(th_step_demand *step, const th_walk *walk) {
    const th_trace *trace = walk->trace;
    const th_trace_block *block = &walk->block;
    th_event_kind kind = walk->event.kind;
    uint64_t of_optimizer = block->phase == TH_PHASE_OPTIMIZER ? block->size : 0;
    if (kind == TH_EVENT_STEP) {
        *step = (th_step_demand){.bytes = step->peak ? step->peak + step->of_optimizer : 0,
                                 .of_optimizer = step->of_optimizer};
    } else if (kind == TH_EVENT_FREE) {
        step->of_optimizer = th_less(step->of_optimizer, of_optimizer);
        if (walk->event.block != step->latest_block)
            step->peak = th_max(step->peak, step->latest_level);
        step->latest_level = 0;
    } else if (th_event_allocates(kind)) {
        step->of_optimizer += of_optimizer;
        step->has_made_request |= kind == TH_EVENT_ALLOC && trace->has_stacks &&
                                  block->stack == trace->last_oom_stack &&
                                  block->size == (uint64_t)trace->last_oom.request_bytes;
        step->peak = th_max(step->peak, step->latest_level);
        step->latest_block = walk->event.block;
        if (step->has_made_request)
            step->latest_level = th_less(live_bytes(&walk->levels), step->of_optimizer);
    }
}

void th_follow_peaks(th_earlier_peaks *peaks, const th_walk *walk) {
    follow_step(&peaks->step, walk);
    uint64_t live = live_bytes(&walk->levels);
    peaks->climbs += live > peaks->overall && peaks->has_dropped;
    if (live != peaks->overall)
        peaks->has_dropped = live < peaks->overall;
    peaks->overall = th_max(peaks->overall, live);
    if (walk->position <= (walk->trace->start_position + walk->trace->last_oom_position) / 2) {
        peaks->halfway = peaks->overall;
        peaks->climbs = 0;
    }
}

static uint64_t spare_bytes(const th_shortage *shortage, uint64_t room, uint64_t level) {
    return th_less(room, level + shortage->private_idle_bytes);
}

/* Whether the job's peak has lately risen by more than is left. */
static bool outpaces(const th_shortage *shortage, uint64_t room) {
    th_earlier_peaks peaks = shortage->peaks;
    return peaks.overall - peaks.halfway >
           spare_bytes(shortage, room, th_max(peaks.overall, shortage->needed_bytes));
}

bool th_step_exceeds(const th_shortage *shortage, uint64_t room) {
    uint64_t step = shortage->peaks.step.bytes;
    return step > shortage->peaks.overall && step + shortage->private_idle_bytes > room;
}

bool th_is_growing(const th_shortage *shortage, uint64_t room) {
    return shortage->needed_bytes > shortage->peaks.overall || outpaces(shortage, room) ||
           th_step_exceeds(shortage, room);
}

static bool has_little_spare(const th_shortage *shortage, uint64_t room) {
    return spare_bytes(shortage, room, shortage->needed_bytes) < room / SPARE_SHARE;
}

bool th_is_filling(const th_shortage *shortage, uint64_t room) {
    return th_is_growing(shortage, room) &&
           (room <= shortage->room_bytes || has_little_spare(shortage, room) ||
            th_step_exceeds(shortage, room));
}

static uint64_t pieces_of(const th_shortage *shortage) {
    return th_less((uint64_t)shortage->oom.cached_bytes, shortage->private_idle_bytes);
}

bool th_pieces_are_incidental(const th_shortage *shortage, uint64_t room) {
    if (th_step_exceeds(shortage, room))
        return true;
    if (pieces_of(shortage) < room / FEW_PIECES_SHARE)
        return th_is_growing(shortage, room);
    bool climbs_steadily = shortage->peaks.climbs >= STEADY_CLIMBS || !shortage->peaks.has_dropped;
    return pieces_of(shortage) < room / MANY_PIECES_SHARE && climbs_steadily &&
           outpaces(shortage, room);
}

/* The verdict from the figures of that instant alone, as an allocator would give it. */
static int64_t first_verdict(const tally_oom *oom) {
    if (oom->device_free_bytes == TALLY_UNSET || oom->cached_bytes == TALLY_UNSET)
        return 0;
    bool is_limited = oom->limit_bytes != TALLY_UNSET && oom->committed_bytes != TALLY_UNSET &&
                      oom->limit_bytes - oom->committed_bytes < oom->device_free_bytes;
    int64_t lacking = oom->request_bytes - (is_limited ? oom->limit_bytes - oom->committed_bytes
                                                       : oom->device_free_bytes);
    if (lacking + (int64_t)SEGMENT_SLACK <= 0)
        return TALLY_OOM_OVER_LIMIT;
    /* The request fits the free memory, but the segment for it did not, so all of it is lacking. */
    if (lacking <= 0)
        lacking = oom->request_bytes;
    if (lacking <= oom->cached_bytes)
        return TALLY_OOM_FRAGMENTED;
    if (lacking <= oom->cached_bytes + oom->pending_bytes)
        return TALLY_OOM_PENDING;
    return is_limited ? TALLY_OOM_OVER_LIMIT : TALLY_OOM_FULL;
}

static uint64_t room_of(const tally_oom *oom) {
    uint64_t room = UINT64_MAX;
    if (oom->device_free_bytes != TALLY_UNSET && oom->committed_bytes != TALLY_UNSET)
        room = (uint64_t)oom->committed_bytes + (uint64_t)oom->device_free_bytes;
    if (oom->limit_bytes != TALLY_UNSET)
        room = th_min(room, (uint64_t)oom->limit_bytes);
    else if (oom->verdict == TALLY_OOM_OVER_LIMIT)
        return 0;
    return room > TH_TRACE_MAX_BYTES || oom->verdict == TALLY_OOM_NO_ADDRESSES ? 0 : room;
}

/* Checks a verdict of fragmented or pending against the history. Enough was cached to cover the
 * request, but that alone does not make the pieces the cause. */
static int64_t second_verdict(const th_shortage *shortage) {
    const tally_oom *oom = &shortage->oom;
    /* If the file does not say what the device had left, that was next to nothing. */
    uint64_t room = shortage->room_bytes;
    if (!room && oom->committed_bytes != TALLY_UNSET)
        room = (uint64_t)oom->committed_bytes;
    if (shortage->private_idle_bytes &&
        shortage->needed_bytes + shortage->private_idle_bytes > room)
        return TALLY_OOM_HELD_OUTSIDE;
    if (oom->verdict != TALLY_OOM_FRAGMENTED)
        return oom->verdict;
    bool is_limited = oom->limit_bytes == (int64_t)room;
    /* The job once held more than it can get now, so something else has taken the room. */
    if (shortage->peaks.overall > room && pieces_of(shortage) < room / FEW_PIECES_SHARE)
        return is_limited ? TALLY_OOM_OVER_LIMIT : TALLY_OOM_HELD_OUTSIDE;
    if (th_pieces_are_incidental(shortage, room))
        return is_limited ? TALLY_OOM_OVER_LIMIT : TALLY_OOM_FULL;
    return TALLY_OOM_FRAGMENTED;
}

/* A snapshot does not state its limit, which is at least what the allocator held. */
static int64_t verdict_under_unknown_limit(th_shortage shortage) {
    if (shortage.oom.request_bytes > shortage.oom.cached_bytes)
        return TALLY_OOM_OVER_LIMIT;
    shortage.oom.verdict = TALLY_OOM_FRAGMENTED;
    shortage.oom.limit_bytes = shortage.oom.committed_bytes;
    return second_verdict(&shortage);
}

/* A recording that starts after a capture does not show which of the cache is the graph's. One
 * range that would hold the request, and yet was passed over, gives it away. */
static bool has_unknown_reserve(const tally_oom *oom, const th_trace *trace) {
    return oom->verdict == TALLY_OOM_FRAGMENTED && oom->largest_free_bytes >= oom->request_bytes &&
           trace->recording.cached_at_start_bytes >= (uint64_t)oom->request_bytes;
}

static th_allocator_kind allocator_of(const th_walk *walk) {
    const th_trace *trace = walk->trace;
    if (trace->format == TH_FORMAT_TALLYHEAP && !trace->is_observed)
        return TH_ALLOCATOR_TALLYHEAP;
    if ((trace->format != TH_FORMAT_SNAPSHOT && !trace->is_observed) || trace->has_other_allocator)
        return TH_ALLOCATOR_COUNT;
    for (size_t i = 0; i < walk->ranges.count; i++)
        if (walk->ranges.items[i].is_mapped)
            return TH_ALLOCATOR_EXPANDABLE;
    return TH_ALLOCATOR_PYTORCH;
}

bool th_died_of_failure(const th_trace *trace) {
    return trace->oom_count && trace->allocs_after_oom <= trace->alloc_count / AFTERMATH_SHARE;
}

th_shortage th_shortage_at(const th_walk *walk, th_earlier_peaks peaks, uint64_t private_idle) {
    const th_trace *trace = walk->trace;
    th_shortage shortage = {
        .oom = trace->last_oom,
        .needed_bytes = live_bytes(&walk->levels) + walk->block.size,
        .private_idle_bytes = private_idle,
        .peaks = peaks,
        .allocator = allocator_of(walk),
        .is_fatal = th_died_of_failure(trace),
    };
    tally_oom *oom = &shortage.oom;
    if (oom->committed_bytes == TALLY_UNSET && trace->recording.is_known) {
        th_split split = th_split_levels(&walk->levels);
        oom->allocated_bytes = (int64_t)(split.live + split.rounding);
        oom->pending_bytes = (int64_t)split.pending;
        oom->cached_bytes = (int64_t)split.cached;
        oom->committed_bytes = (int64_t)walk->levels.committed;
    }
    if (oom->cached_bytes != TALLY_UNSET)
        shortage.private_idle_bytes = th_min(private_idle, (uint64_t)oom->cached_bytes);
    if (!oom->verdict)
        oom->verdict = first_verdict(oom);
    shortage.room_bytes = room_of(oom);
    if (oom->verdict == TALLY_OOM_FRAGMENTED || oom->verdict == TALLY_OOM_PENDING)
        oom->verdict = second_verdict(&shortage);
    else if (oom->verdict == TALLY_OOM_OVER_LIMIT && oom->limit_bytes == TALLY_UNSET)
        oom->verdict = verdict_under_unknown_limit(shortage);
    shortage.is_unexplained = has_unknown_reserve(oom, trace);
    if (shortage.is_unexplained)
        oom->verdict = 0;
    return shortage;
}
