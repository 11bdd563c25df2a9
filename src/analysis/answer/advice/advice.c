#include "analysis/answer/advice/advice.h"

#include "analysis/answer/advice/job.h"
#include "analysis/answer/guess.h"

static void (*const CHANGES[TH_CHANGE_COUNT])(const th_job *, th_forecast *) = {
    [TH_SMALLER_BATCH] = th_halve_batch,         [TH_CHECKPOINTING] = th_checkpoint_layers,
    [TH_FUSED_ATTENTION] = th_fuse_attention,    [TH_LOWER_PRECISION] = th_lower_precision,
    [TH_SMALLER_OPTIMIZER] = th_halve_optimizer, [TH_FUSED_OPTIMIZER] = th_fuse_optimizer,
    [TH_DROP_OUTPUTS] = th_drop_outputs};

/* Ends the lives at the failure. Blocks that the exception then freed would have lived on, so they
 * never die. */
static void end_at_failure(th_lives *lives) {
    th_life request = lives->failed;
    while (lives->all.count && lives->all.items[lives->all.count - 1].born > request.born)
        lives->all.count--;
    for (size_t i = 0; i < lives->all.count; i++)
        if (lives->all.items[i].died > request.born)
            lives->all.items[i].died = TH_NEVER;
    request.kind = (uint8_t)th_kind_by_frames(request.clues, request.phase);
    TH_APPEND(lives->all, request);
}

static uint64_t saving_of(const th_job *job, th_job_change change, uint64_t peak) {
    th_forecast forecast = th_forecast_start(job->lives);
    CHANGES[change](job, &forecast);
    uint64_t changed = th_forecast_finish(&forecast);
    return peak - th_min(peak, changed);
}

th_advice th_advise(th_lives *lives) {
    th_advice advice = {.is_partial = lives->is_partial,
                        .is_attention_fallback = (lives->clues & TH_CLUE_MATH_ATTENTION) != 0};
    if (!lives->all.count || lives->all.items[lives->all.count - 1].is_inherited)
        return advice; /* without a history, the state need not be the peak */
    if (lives->failed.born)
        end_at_failure(lives);
    th_job job = th_study_job(lives);
    th_forecast forecast = th_forecast_start(lives);
    advice.peak_bytes = th_forecast_finish(&forecast);
    for (th_job_change change = 0; change < TH_CHANGE_COUNT; change++)
        advice.savings[change] = saving_of(&job, change, advice.peak_bytes);
    advice.upcasts_softmax = job.upcasts_softmax;
    job.upcasts_softmax = !job.upcasts_softmax;
    advice.precision_otherwise = saving_of(&job, TH_LOWER_PRECISION, advice.peak_bytes);
    th_job_release(&job);
    return advice;
}
