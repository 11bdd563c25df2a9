/* The changes that make blocks smaller, and leave their lifetimes alone. */
#include "analysis/answer/advice/job.h"

static bool is_sized_like_a_weight(const th_job *job, uint64_t size) {
    return th_count_of(&job->weight_sizes, size) ||
           (job->has_casts && th_count_of(&job->weight_sizes, 2 * size));
}

/* Inputs are made outside any pass, by a line that comes round again and lets go of the last. */
static th_key_map find_input_stacks(const th_job *job) {
    const th_lives *lives = job->lives;
    th_key_map stacks = {0};
    th_pass first = {0};
    for (size_t i = th_next_pass(lives, &first) ? first.begin : lives->all.count;
         i < lives->all.count; i++) {
        const th_life *life = &lives->all.items[i];
        if (life->kind == TH_KIND_OTHER && life->stack && !life->phase &&
            !is_sized_like_a_weight(job, life->size) && i + 1 < lives->all.count &&
            life[1].phase == TH_PHASE_FORWARD && life->died != TH_NEVER)
            th_count_up(&stacks, life->stack);
    }
    return stacks;
}

void th_halve_batch(const th_job *job, th_forecast *forecast) {
    const th_lives *lives = job->lives;
    th_key_map activation_sizes = {0}, inputs = find_input_stacks(job);
    for (size_t i = 0; i < lives->all.count; i++) {
        const th_life *life = &lives->all.items[i];
        bool shrinks = th_is_of_the_batch(job, i);
        if (shrinks)
            th_count_up(&activation_sizes, life->size);
        else if (life->kind == TH_KIND_TEMPORARIES && life->phase != TH_PHASE_OPTIMIZER)
            shrinks = (life->died != TH_NEVER || life->born >= job->last_forward) &&
                      (th_count_of(&activation_sizes, life->size) ||
                       !is_sized_like_a_weight(job, life->size));
        else if (life->kind == TH_KIND_OTHER)
            shrinks = th_count_of(&inputs, life->stack) > 0;
        if (shrinks)
            th_forecast_shrink(forecast, life, life->size / 2);
    }
    th_key_map_release(&activation_sizes);
    th_key_map_release(&inputs);
}

static bool is_square(uint64_t number) {
    uint64_t root = 0;
    for (uint64_t bit = UINT64_C(1) << 31; bit; bit >>= 1)
        if ((root | bit) * (root | bit) <= number)
            root |= bit;
    return root * root == number;
}

/* No trace states a type. But most models have many weights whose count of elements is a square (n
 * by n or 4n, with a square kernel), and then so is their size in float32, but not in 16 bits. */
static bool looks_like_float32(const th_job *job) {
    double squares = 0, doubled_squares = 0;
    for (size_t i = 0; i < job->lives->all.count; i++) {
        const th_life *life = &job->lives->all.items[i];
        if (life->size == 2 && life->phase) /* a loss in 16 bits */
            return false;
        if (life->kind != TH_KIND_WEIGHTS && life->kind != TH_KIND_GRADIENTS)
            continue;
        squares += is_square(life->size) ? (double)life->size : 0;
        doubled_squares += is_square(2 * life->size) ? (double)life->size : 0;
    }
    return squares > 5 * doubled_squares;
}

void th_lower_precision(const th_job *job, th_forecast *forecast) {
    const th_lives *lives = job->lives;
    if (lives->clues & TH_CLUE_LOW_PRECISION || job->has_casts || !looks_like_float32(job))
        return;
    th_key_map loss_sizes = {0};
    for (size_t i = 0; i < lives->all.count; i++) {
        const th_life *life = &lives->all.items[i];
        if (life->clues & TH_CLUE_LOSS) {
            /* A loss stays in float32, and begins with such a copy of the logits. */
            th_forecast_add(forecast, (int64_t)life->size, life->born, life->born + 1);
            th_count_up(&loss_sizes, life->size);
        } else if (job->upcasts_softmax && life->clues & TH_CLUE_SOFTMAX &&
                   life->kind == TH_KIND_ACTIVATIONS) {
            /* A softmax in float32 copies its input, and saves its output beside one in 16 bits. */
            th_forecast_add(forecast, (int64_t)life->size / 2, life->born, life->born + 1);
            th_forecast_add(forecast, (int64_t)life->size / 2, life->born, life->died);
        } else if (life->kind == TH_KIND_TEMPORARIES) {
            if (!th_count_of(&loss_sizes, life->size))
                th_forecast_shrink(forecast, life, life->size / 2);
        } else if (life->kind == TH_KIND_WEIGHTS || life->kind == TH_KIND_GRADIENTS ||
                   life->kind == TH_KIND_OPTIMIZER || th_is_of_the_batch(job, i)) {
            th_forecast_shrink(forecast, life, life->size / 2);
        }
    }
    th_key_map_release(&loss_sizes);
}

void th_halve_optimizer(const th_job *job, th_forecast *forecast) {
    const th_lives *lives = job->lives;
    if (lives->clues & TH_CLUE_LEAN_OPTIMIZER)
        return;
    bool has_state = false, has_pass = true;
    th_pass pass = {0};
    for (size_t i = 0; i < lives->all.count; i++) {
        const th_life *life = &lives->all.items[i];
        while (has_pass && i >= pass.end)
            has_pass = th_next_pass(lives, &pass);
        if (life->kind != TH_KIND_OPTIMIZER)
            continue;
        bool is_scratch = i >= pass.begin && i < pass.end && life->died < pass.next_birth;
        has_state |= !is_scratch;
        /* An optimizer that takes one weight at a time needs as much scratch for fewer. */
        if (!is_scratch || (has_state && life->clues & TH_CLUE_FOREACH_ADAM))
            th_forecast_shrink(forecast, life, life->size / 2);
    }
}

void th_fuse_optimizer(const th_job *job, th_forecast *forecast) {
    for (size_t i = 0; i < job->lives->all.count; i++) {
        const th_life *life = &job->lives->all.items[i];
        if (life->clues & TH_CLUE_FOREACH_ADAM && !life->is_inherited)
            th_forecast_shrink(forecast, life, life->size);
    }
}
