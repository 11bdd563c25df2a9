/* Attention that is written out makes a short run of equal blocks around its softmax, each with a
 * number for every pair of tokens, and more of them in the backward pass. A fused kernel makes
 * none. */
#include "analysis/answer/advice/job.h"

enum {
    SHORTEST_RUN = 3, /* the scores, their scaling or mask, and the softmax */
    REACH = 8,        /* in allocations, on either side */
    TRIFLE_SHARE = 16 /* so much smaller blocks, such as a row's maximum, do not end a run */
};

typedef struct run {
    size_t first, last, count;
    uint64_t size;
    bool has_halves; /* the softmax is in float32, and the rest in 16 bits */
} run;

static bool is_matrix(const run *r, const th_life *life) {
    return life->size == r->size || (r->has_halves && 2 * life->size == r->size) ||
           (life->clues & TH_CLUE_DROPOUT && 4 * life->size == r->size);
}

/* Extends the run in one direction. False if it does not end within reach, or enters a layer with
 * weights: its blocks are then hidden states or a classifier's, and no attention scores. */
static bool extend(const th_lives *lives, run *r, size_t *edge, size_t direction) {
    size_t at = *edge + direction;
    for (int left = REACH; at < lives->all.count; at += direction, left--) {
        const th_life *life = &lives->all.items[at];
        if (!is_matrix(r, life) && (!left || life->size >= r->size / TRIFLE_SHARE))
            break;
        if (!is_matrix(r, life))
            continue;
        if (!left || (life->clues & TH_CLUE_APPLIES_WEIGHT && !(life->clues & TH_CLUE_ATTENTION)))
            return false;
        *edge = at;
        r->count++;
    }
    return true;
}

static bool find_run(const th_job *job, size_t seed, run *r) {
    const th_lives *lives = job->lives;
    const th_life *life = &lives->all.items[seed];
    if (life->is_inherited || life->kind != TH_KIND_ACTIVATIONS || life->clues & TH_CLUE_LOSS ||
        !(life->clues & TH_CLUE_SOFTMAX) || !seed)
        return false;
    *r = (run){seed, seed, 1, life->size, job->has_casts || 2 * life[-1].size == life->size};
    return extend(lives, r, &r->first, SIZE_MAX) && extend(lives, r, &r->last, 1) &&
           r->count >= SHORTEST_RUN - (life->clues & TH_CLUE_ATTENTION ? 1U : 0U);
}

/* The backward pass frees a saved matrix while it works on others like it. */
static void mark_temporaries(const th_lives *lives, const run *r, const th_life *saved,
                             bool *is_gone) {
    size_t middle = th_first_born_after(lives, saved->died), reach = 2 * (size_t)REACH;
    for (size_t i = middle - th_min(middle, REACH); i < th_min(lives->all.count, middle + reach);
         i++) {
        const th_life *life = &lives->all.items[i];
        is_gone[i] |= life->kind == TH_KIND_TEMPORARIES && life->phase == TH_PHASE_BACKWARD &&
                      is_matrix(r, life);
    }
}

void th_fuse_attention(const th_job *job, th_forecast *forecast) {
    const th_lives *lives = job->lives;
    bool *is_gone = th_zeroed(lives->all.count, sizeof *is_gone);
    run r;
    for (size_t seed = 0; seed < lives->all.count; seed++) {
        if (is_gone[seed] || !find_run(job, seed, &r))
            continue;
        for (size_t i = r.first; i <= r.last; i++)
            if (is_matrix(&r, &lives->all.items[i])) {
                is_gone[i] = true;
                mark_temporaries(lives, &r, &lives->all.items[i], is_gone);
            }
    }
    for (size_t i = 0; i < lives->all.count; i++)
        if (is_gone[i])
            th_forecast_shrink(forecast, &lives->all.items[i], lives->all.items[i].size);
    free(is_gone);
}
