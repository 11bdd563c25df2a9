/* An evaluation loop that keeps its outputs, above all with their autograd graphs, fails in a
 * forward pass while what its earlier calls of the model made is still live. */
#include "analysis/answer/advice/job.h"
#include "analysis/answer/failed_pass.h"

static bool is_kept(const th_job *job, size_t index) {
    const th_life *life = &job->lives->all.items[index];
    return life->died == TH_NEVER && th_is_of_the_batch(job, index);
}

void th_drop_outputs(const th_job *job, th_forecast *forecast) {
    const th_lives *lives = job->lives;
    const th_life *all = lives->all.items;
    if (lives->failed.phase != TH_PHASE_FORWARD)
        return;
    TH_ARRAY(size_t) calls = {0}; /* where each begins, the last first */
    for (size_t i = lives->all.count; i-- > 0 && all[i].born >= job->last_forward;)
        if (th_begins_forward_call(lives, i) &&
            (!calls.count || all[i].stack == all[calls.items[0]].stack))
            TH_APPEND(calls, i);
    uint64_t kept = 0, most = 0;
    for (size_t call = 1; call < calls.count; call++) {
        uint64_t bytes = 0;
        for (size_t i = calls.items[call]; i < calls.items[call - 1]; i++)
            bytes += is_kept(job, i) ? all[i].size : 0;
        kept += bytes;
        most = th_max(most, bytes);
    }
    /* What one call alone leaves may be the cache of keys and values that the next replaces. */
    bool piles_up = 3 * most < 2 * kept;
    for (size_t call = 1; call < calls.count && piles_up; call++)
        for (size_t i = calls.items[call]; i < calls.items[call - 1]; i++)
            if (is_kept(job, i))
                th_forecast_add(forecast, -(int64_t)all[i].size, all[calls.items[call - 1]].born,
                                TH_NEVER);
    free(calls.items);
}
