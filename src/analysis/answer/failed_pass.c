#include "analysis/answer/failed_pass.h"

/* A recording's forward phase goes on after the model has returned, so frames decide. */
static bool is_forward(const th_life *life) {
    return life->phase == TH_PHASE_FORWARD && !life->is_inherited &&
           (life->clues & TH_CLUE_FORWARD || !life->stack);
}

bool th_begins_forward_call(const th_lives *lives, size_t life) {
    const th_life *all = lives->all.items;
    return is_forward(&all[life]) && (!life || !is_forward(&all[life - 1]));
}

/* Two calls of a model with no allocation between them look like one, except that the stack of the
 * first allocation comes again. */
static bool is_one_call(const th_life *all, size_t begin, size_t end) {
    for (size_t i = begin + 1; i < end; i++)
        if (all[i].stack == all[begin].stack && all[i - 1].stack != all[i].stack)
            return false;
    return true;
}

th_failed_pass th_pass_of_failure(const th_lives *lives) {
    const th_life *all = lives->all.items;
    th_failed_pass failed = {.phase = lives->failed.phase};
    size_t end = th_first_born_after(lives, lives->failed.born), begin = end;
    while (begin && is_forward(&all[begin - 1]))
        begin--;
    if (failed.phase != TH_PHASE_FORWARD || begin == end || !is_one_call(all, begin, end))
        return failed;
    for (size_t i = begin; i < end; i++)
        if (all[i].kind == TH_KIND_ACTIVATIONS && all[i].died > lives->failed.born)
            failed.own_bytes += all[i].size;
    th_pass first = {0};
    failed.is_first = th_next_pass(lives, &first) && first.begin == begin && !all[0].is_inherited;
    return failed;
}
