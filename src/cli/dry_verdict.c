#include "cli/dry_verdict.h"

#include "analysis/model/walk.h"
#include "analysis/replay/replay.h"
#include "base/size_text.h"
#include "cli/output.h"

/* docs/dry-run.md gives the evidence for these. */
#define CONTEXT_MARGIN (768 * TH_MIB)
#define LARGE_CONTEXT_MARGIN TH_GIB /* from Hopper on */
#define COMMUNICATION_MARGIN (1536 * TH_MIB)

/* A search replays the trace some twenty times. */
enum { MOST_ALLOCATIONS_REPLAYED = 2000000 };

uint64_t th_dry_margin(const th_dry_request *asked, const th_gpu_card *card,
                       const th_dry_trial *trial) {
    if (asked->margin != UINT64_MAX)
        return asked->margin;
    return (card->major >= 9 ? LARGE_CONTEXT_MARGIN : CONTEXT_MARGIN) +
           (trial->ranks > 1 ? COMMUNICATION_MARGIN : 0);
}

bool th_dry_is_clean(const th_dry_trial *trial) {
    return trial->end == TH_DRY_COMPLETED && !trial->trace.oom_count && !trial->growth &&
           !trial->doubt;
}

static void replace_shown(th_dry_answer *answer, th_dry_trial *trial) {
    th_dry_release(answer->shown);
    answer->shown = trial;
}

static void find_whole_need(const th_dry_request *asked, char **argv, th_dry_answer *answer) {
    th_print_error("it ran out of memory; running it again with no limit, to find what it needs");
    th_dry_trial *further = th_dry_run_trial(asked, argv, TH_DRY_UNLIMITED, TH_DRY_HIDDEN);
    if (further->end == TH_DRY_INTERRUPTED) {
        answer->verdict = TH_NO_VERDICT;
        replace_shown(answer, further);
    } else if (further->end == TH_DRY_COMPLETED) {
        answer->failed = answer->shown;
        answer->shown = further;
    } else {
        json_array_append_new(
            answer->shown->caveats,
            json_sprintf(
                "The figures reach only as far as the failure. Without the card's limit, %s.",
                further->reason ? json_string_value(further->reason)
                                : "it ran out too, as under a memory fraction of its own"));
        th_dry_release(further);
    }
}

/* An allocator with room to spare keeps a cache that it would give up under pressure. */
static void try_without_margin(const th_dry_request *asked, char **argv, th_dry_answer *answer) {
    const uint64_t room = asked->capacity - answer->margin;
    th_print_error("its cache reached into the margin; running it again in %s", TH_SIZE(room));
    th_dry_trial *tight = th_dry_run_trial(asked, argv, room, TH_DRY_HIDDEN);
    if (!th_dry_is_clean(tight) && tight->end != TH_DRY_INTERRUPTED) {
        th_dry_release(tight);
        return;
    }
    answer->verdict = tight->end == TH_DRY_INTERRUPTED ? TH_NO_VERDICT : TH_FITS;
    replace_shown(answer, tight);
}

th_dry_answer th_dry_judge(const th_dry_request *asked, char **argv, th_dry_output output) {
    th_dry_trial *first = th_dry_run_trial(asked, argv, asked->capacity, output);
    th_dry_answer answer = {TH_NO_VERDICT, th_dry_margin(asked, asked->card, first), first, NULL};
    const uint64_t room = asked->capacity - th_min(answer.margin, asked->capacity);
    if (first->end == TH_DRY_RAN_OUT) {
        answer.verdict = TH_DOES_NOT_FIT;
        find_whole_need(asked, argv, &answer);
    } else if (first->end == TH_DRY_COMPLETED) {
        answer.verdict = TH_TOO_CLOSE;
        if (th_dry_is_clean(first) && first->trace.recording.peak_committed_bytes <= room)
            answer.verdict = TH_FITS;
        else if (th_dry_is_clean(first) && first->trace.peak_requested_bytes <= room)
            try_without_margin(asked, argv, &answer);
    }
    return answer;
}

void th_dry_answer_release(th_dry_answer *answer) {
    th_dry_release(answer->shown);
    th_dry_release(answer->failed);
    answer->shown = answer->failed = NULL;
}

th_allocator_kind th_dry_allocator(const th_dry_request *asked, const th_dry_trial *trial) {
    const th_trace *trace = &trial->trace;
    if (asked->uses_tallyheap || (trace->format == TH_FORMAT_TALLYHEAP && !trace->is_observed))
        return TH_ALLOCATOR_TALLYHEAP;
    th_walk walk = th_walk_start(trace, "Analysing");
    bool is_mapped = false;
    while (!is_mapped && th_walk_advance(&walk))
        is_mapped = walk.event.kind == TH_EVENT_MAP;
    th_walk_release(&walk);
    return is_mapped ? TH_ALLOCATOR_EXPANDABLE : TH_ALLOCATOR_PYTORCH;
}

uint64_t th_dry_least_room(const th_dry_trial *trial, th_allocator_kind allocator) {
    if (trial->trace.alloc_count > MOST_ALLOCATIONS_REPLAYED)
        return 0;
    const th_replay_options options = {allocator,
                                       .virtual_memory = true,
                                       .oldest_first = trial->chooses_oldest_block,
                                       .is_one_pass_enough = true,
                                       .passes = 1,
                                       .lag = TH_DEFAULT_LAG};
    th_script script = th_script_of(&trial->trace, TH_WHOLE_TRACE);
    th_fit fit;
    th_message error;
    bool is_found = th_find_capacity(&script, options, &fit, &error);
    th_script_release(&script);
    return is_found ? (uint64_t)fit.min_capacity_bytes : 0;
}
