/* A layer is one turn of a loop in a forward pass, which shows in stacks that come round again.
 * With checkpointing, a layer keeps only its output, and what it saved for the backward pass is
 * made again when that pass reaches it. */
#include "analysis/answer/advice/job.h"

enum {
    MOST_TURNS_PER_LAYER = 3,
    /* A cache of keys and values also keeps blocks of each layer, but fewer than this. */
    LEAST_SAVED_IN_TRAINING = 5,
    /* Statistics of a norm may follow a layer's output, and are far below its usual block. */
    SMALLEST_OUTPUT_SHARE = 32
};

typedef struct forward_pass {
    const th_job *job;
    const th_life *lives; /* all of them */
    th_pass pass;
    size_t *next,
        *previous; /* from the pass's begin: the life with the same stack, or TH_NOWHERE */
    bool is_last_before_failure, has_failed;
    TH_ARRAY(size_t) starts; /* of the layers of one loop, and then its end */
} forward_pass;

static void link_stacks(forward_pass *f) {
    size_t begin = f->pass.begin, count = f->pass.end - begin;
    th_key_map latest = {0};
    f->next = th_zeroed(count, sizeof(size_t));
    f->previous = th_zeroed(count, sizeof(size_t));
    for (size_t i = 0; i < count; i++) {
        size_t before = th_key_map_get(&latest, f->lives[begin + i].stack);
        f->next[i] = TH_NOWHERE;
        f->previous[i] = before;
        if (before != TH_NOWHERE)
            f->next[before - begin] = begin + i;
        th_key_map_set(&latest, f->lives[begin + i].stack, begin + i);
    }
    th_key_map_release(&latest);
}

/* Where the stack of a life comes next, after those that follow it directly. */
static size_t next_turn(const forward_pass *f, size_t at) {
    while (f->next[at - f->pass.begin] == at + 1)
        at++;
    return f->next[at - f->pass.begin];
}

static size_t count_turns(const forward_pass *f, size_t first) {
    size_t turns = 0;
    if (f->previous[first - f->pass.begin] == TH_NOWHERE)
        for (size_t at = first; at != TH_NOWHERE; at = next_turn(f, at))
            turns++;
    return turns;
}

/* A layer may run its first line several times, as a Sequential does for two convolutions. Then
 * another stack comes only at every second or third turn. */
static size_t turns_per_layer(const forward_pass *f, size_t first, size_t turns) {
    size_t limit = first, most = 1;
    for (int i = 0; i < MOST_TURNS_PER_LAYER && limit != TH_NOWHERE; i++)
        limit = next_turn(f, limit);
    for (size_t at = first; turns > MOST_TURNS_PER_LAYER && at < th_min(limit, f->pass.end); at++) {
        size_t own = count_turns(f, at);
        if (own >= 2 && turns % own == 0 && turns / own <= MOST_TURNS_PER_LAYER)
            most = th_max(most, turns / own);
    }
    return most;
}

/* Whether the stack of `first` opens layers of about the same length. One that merely comes twice,
 * as on a line that calls both the first and the last module, does not. */
static bool find_loop(forward_pass *f, size_t first) {
    size_t begin = f->pass.begin, longest = 0, end = first, turns = count_turns(f, first);
    if (!(f->lives[first].clues & TH_CLUE_FORWARD) || turns < 2)
        return false;
    size_t stride = turns_per_layer(f, first, turns);
    f->starts.count = 0;
    for (size_t at = first, turn = 0; at != TH_NOWHERE; at = next_turn(f, at), turn++) {
        end = at + 1;
        if (turn % stride)
            continue;
        if (turn)
            longest = th_max(longest, at - f->starts.items[f->starts.count - 1]);
        TH_APPEND(f->starts, at);
    }
    size_t layers = f->starts.count;
    while (end < f->pass.end && end - f->starts.items[layers - 1] < longest &&
           f->previous[end - begin] != TH_NOWHERE && f->previous[end - begin] >= first)
        end++;
    TH_APPEND(f->starts, end);
    return 2 * longest * layers <= 3 * (end - first);
}

static bool is_saved(const forward_pass *f, size_t index) {
    const th_life *life = &f->lives[index];
    return life->kind == TH_KIND_ACTIVATIONS && life->died > f->pass.next_birth - f->has_failed &&
           (life->died != TH_NEVER || f->is_last_before_failure);
}

/* Guesses whether a pass is training, where it failed before any backward pass could show that. */
static bool looks_like_training(const forward_pass *f) {
    size_t saved = 0;
    double saved_bytes = 0, bytes = 0;
    for (size_t i = f->starts.items[0]; i < f->starts.items[1]; i++) {
        saved += is_saved(f, i);
        saved_bytes += is_saved(f, i) ? (double)f->lives[i].size : 0;
        bytes += (double)f->lives[i].size;
    }
    return saved >= LEAST_SAVED_IN_TRAINING || 2 * saved_bytes >= bytes;
}

static size_t output_of(const forward_pass *f, size_t begin, size_t end, uint64_t leaves) {
    uint64_t bytes = 0, count = 0;
    for (size_t i = begin; i < end; i++)
        if (f->lives[i].died > leaves) {
            bytes += f->lives[i].size;
            count++;
        }
    for (size_t i = end; count && i-- > begin;)
        if (f->lives[i].died > leaves && f->lives[i].size >= bytes / count / SMALLEST_OUTPUT_SHARE)
            return i;
    return TH_NOWHERE;
}

/* A block was last used by the work that made the last allocation before its free. */
static uint64_t last_use(const forward_pass *f, const th_life *life) {
    return life->died == TH_NEVER
               ? TH_NEVER
               : f->lives[th_first_born_after(f->job->lives, life->died) - 1].born;
}

/* `later_done` is where the backward pass has finished with the next layer, or 0 for the last one.
 * Returns the same for this layer. */
static uint64_t checkpoint(const forward_pass *f, size_t layer, uint64_t later_done,
                           th_forecast *forecast) {
    size_t begin = f->starts.items[layer], end = f->starts.items[layer + 1];
    if (end == f->job->lives->all.count)
        return TH_NEVER;
    uint64_t leaves = f->lives[end].born, remade = later_done ? later_done : TH_NEVER, done = 0;
    size_t output = output_of(f, begin, end, leaves);
    for (size_t i = begin; i < end; i++)
        if (is_saved(f, i) && i != output) {
            remade = th_min(remade, last_use(f, &f->lives[i]));
            done = th_max(done, f->lives[i].died);
        }
    for (size_t i = begin; i < end; i++) {
        const th_life *life = &f->lives[i];
        /* Autocast keeps its copies until the pass ends. */
        uint64_t dropped = f->job->is_cast[i] ? f->pass.next_birth : leaves;
        if (i == output)
            th_forecast_add(forecast, (int64_t)life->size, life->died, later_done);
        else if (is_saved(f, i))
            th_forecast_add(forecast, -(int64_t)life->size, dropped, remade);
    }
    return done;
}

static void checkpoint_pass(forward_pass *f, bool is_surely_training, th_forecast *forecast) {
    link_stacks(f);
    for (size_t at = f->pass.begin; at < f->pass.end;) {
        if (!find_loop(f, at)) {
            at++;
            continue;
        }
        size_t layer = f->starts.count - 1;
        at = f->starts.items[layer];
        if (is_surely_training || looks_like_training(f))
            for (uint64_t done = 0; layer-- > 0;)
                done = checkpoint(f, layer, done, forecast);
    }
    free(f->next);
    free(f->previous);
    free(f->starts.items);
}

void th_checkpoint_layers(const th_job *job, th_forecast *forecast) {
    const th_lives *lives = job->lives;
    if (lives->clues & TH_CLUE_CHECKPOINT)
        return;
    for (th_pass pass = {0}; th_next_pass(lives, &pass);) {
        forward_pass f = {.job = job, .lives = lives->all.items, .pass = pass};
        bool has_backward =
            pass.end < lives->all.count && f.lives[pass.end].phase == TH_PHASE_BACKWARD;
        f.is_last_before_failure =
            lives->failed.born && f.lives[pass.begin].born == job->last_forward;
        f.has_failed = f.is_last_before_failure && pass.end == lives->all.count;
        if (pass.phase == TH_PHASE_FORWARD && (has_backward || f.has_failed))
            checkpoint_pass(&f, has_backward, forecast);
    }
}
