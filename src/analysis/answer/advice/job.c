#include "analysis/answer/advice/job.h"

/* Python's frames do not show autocast. But a layer that applies a weight then allocates more than
 * its output, and one of those blocks is half the size of a weight. */
static bool is_cast(const th_job *job, size_t index) {
    const th_life *life = &job->lives->all.items[index];
    if (life->kind != TH_KIND_ACTIVATIONS || !th_count_of(&job->weight_sizes, 2 * life->size))
        return false;
    return life->clues & TH_CLUE_CAST ||
           (life->clues & TH_CLUE_APPLIES_WEIGHT && index + 1 < job->lives->all.count &&
            life[1].stack == life->stack);
}

/* A few sizes will match by chance, but autocast copies most of the weights. */
static void find_casts(th_job *job) {
    const th_lives *lives = job->lives;
    th_key_map cast_sizes = {0};
    uint64_t all = 0, copied = 0;
    for (size_t i = 0; i < lives->all.count; i++)
        if ((job->is_cast[i] = is_cast(job, i)))
            th_count_up(&cast_sizes, 2 * lives->all.items[i].size);
    th_key_map met = {0};
    for (size_t i = 0; i < lives->all.count; i++) {
        uint64_t size = lives->all.items[i].size;
        if (!th_count_of(&job->weight_sizes, size) || th_count_of(&met, size))
            continue;
        th_count_up(&met, size);
        all++;
        copied += th_count_of(&cast_sizes, size) > 0;
    }
    job->has_casts = copied && 3 * copied >= all;
    if (!job->has_casts)
        memset(job->is_cast, 0, lives->all.count * sizeof *job->is_cast);
    th_key_map_release(&cast_sizes);
    th_key_map_release(&met);
}

th_job th_study_job(const th_lives *lives) {
    th_job job = {.lives = lives, .is_cast = th_zeroed(lives->all.count, sizeof(bool))};
    for (size_t i = 0; i < lives->all.count; i++) {
        const th_life *life = &lives->all.items[i];
        if (life->kind == TH_KIND_WEIGHTS || life->kind == TH_KIND_GRADIENTS)
            th_count_up(&job.weight_sizes, life->size);
    }
    for (th_pass pass = {0}; th_next_pass(lives, &pass);)
        if (pass.phase == TH_PHASE_FORWARD)
            job.last_forward = lives->all.items[pass.begin].born;
    /* Most models of transformers compute their softmax in float32, but few in the families of BERT
     * and GPT-2. */
    job.upcasts_softmax =
        lives->clues & TH_CLUE_TRANSFORMERS && !(lives->clues & TH_CLUE_BERT_OR_GPT2);
    find_casts(&job);
    return job;
}

void th_job_release(th_job *job) {
    th_key_map_release(&job->weight_sizes);
    free(job->is_cast);
}

bool th_is_of_the_batch(const th_job *job, size_t index) {
    const th_life *life = &job->lives->all.items[index];
    return life->kind == TH_KIND_ACTIVATIONS && !job->is_cast[index] &&
           !(life->clues & (TH_CLUE_WORKSPACE | TH_CLUE_BUILDS_MODEL)) &&
           (life->died != TH_NEVER || life->born >= job->last_forward);
}
