/* A trend says that a site grows. Whether that is a leak also depends on what the rest of the trace
 * did meanwhile, and on what became of the memory. */
#include "analysis/answer/growth.h"

#include "analysis/answer/calls.h"

/* Less than this for each iteration is a few numbers, such as a loss or a token. */
enum { LEAST_TENSOR_BYTES = 512 };

th_growth th_growth_start(th_sites *sites) {
    const th_loops *loops = sites->trace->loops;
    th_growth growth = {.sites = sites, .watch_count = 1 + loops->other_count};
    for (size_t i = 0; i < growth.watch_count; i++)
        growth.watches[i] = th_watch_start(sites, i ? &loops->others[i - 1] : NULL);
    return growth;
}

void th_growth_observe(th_growth *growth, const th_walk *walk) {
    for (size_t i = 0; i < growth->watch_count; i++)
        th_watch_observe(&growth->watches[i], walk);
    if (walk->event.kind == TH_EVENT_ALLOC)
        growth->last_sizes[walk->allocs % TH_COUNT(growth->last_sizes)] = walk->block.size;
}

/* NULL where the trace marks its iterations. */
static const th_loop *inferred_loop(const th_watch *watch) {
    const th_trace *trace = watch->sites->trace;
    return watch->loop ? watch->loop : trace->anchor.is_set ? &trace->loops->steps : NULL;
}

/* True for an inferred loop that does not train, or that lies outside the steps. It may collect its
 * results on purpose, so it takes more evidence to call them leaked. */
static bool only_computes(const th_watch *watch) {
    const th_loop *loop = inferred_loop(watch);
    return loop && (watch->loop || !loop->trains);
}

/* True for a full cache or queue, which only seems to grow: its entries from before the history
 * have no stack, and make way for ones that have. Without any stacks, blocks also seem to grow by
 * moving from one size class to another. */
static bool takes_the_place_of_others(const th_watch *watch, const th_history *history,
                                      th_trend trend) {
    const uint64_t *own = history->samples->blocks, *inherited = watch->inherited_samples;
    const th_trace *trace = watch->sites->trace;
    if (own[trend.to] <= own[trend.from])
        return false;
    uint64_t gain = own[trend.to] - own[trend.from];
    if (!trace->has_stacks && !trace->has_tags)
        return 2 * watch->block_samples[trend.to] < 2 * watch->block_samples[trend.from] + gain;
    return 2 * (inherited[trend.from] - inherited[trend.to]) >= gain;
}

/* Whether the growth was freed before the program ended. Freeing at the exit does not count. A
 * snapshot is taken before the exit, unless the job failed or its oldest blocks are gone too. */
static bool was_given_back(const th_watch *watch, const th_history *history, th_trend trend) {
    const th_trace *trace = watch->sites->trace;
    uint64_t halfway = history->samples->bytes[trend.from];
    if (!inferred_loop(watch))
        return false;
    if (history->bytes_at_last_alloc <= halfway ||
        (history->lowest_after < history->bytes_at_last_end &&
         history->lowest_after <= history->samples->older_bytes[trend.from]))
        return true;
    bool has_exited = trace->format != TH_FORMAT_SNAPSHOT || trace->oom_count ||
                      (watch->old_at_last_alloc >= 4 && 4 * watch->old < watch->old_at_last_alloc);
    return only_computes(watch) && !has_exited && history->bytes <= halfway;
}

/* One of the last allocations has just the size of all that was kept, as after torch.cat(). */
static bool was_gathered(const th_growth *growth, const th_watch *watch, const th_history *history,
                         th_trend trend) {
    const uint64_t *bytes = history->samples->bytes;
    uint64_t last = bytes[th_sample_count(watch) - 1];
    double most =
        (double)last + 2 * trend.bytes_per_sample + (double)last / (double)watch->iterations;
    for (size_t i = 0; trend.is_by_blocks && i < TH_COUNT(growth->last_sizes); i++)
        if (growth->last_sizes[i] == history->bytes_at_last_alloc &&
            growth->last_sizes[i] >= last && (double)growth->last_sizes[i] <= most)
            return true;
    return false;
}

static th_trend find_trend(const th_growth *growth, const th_watch *watch,
                           const th_history *history) {
    size_t count = th_sample_count(watch);
    const uint64_t *inherited = watch->inherited_samples;
    bool began_earlier = count && inherited[0] >= inherited[count - 1] + TH_MIN_SAMPLES;
    th_trend trend = th_find_trend(history->samples, count, only_computes(watch) || began_earlier);
    if (trend.kind != TH_TREND_LEAK && trend.kind != TH_TREND_UNDECIDED)
        return watch->loop ? (th_trend){0} : trend;
    /* There are more blocks, but all are new: a larger model or a longer answer has replaced the
     * last. */
    if (trend.is_by_blocks && !trend.has_fall &&
        history->oldest >= watch->sample_ends[(trend.from + trend.to) / 2])
        return (th_trend){0};
    /* None of these is this loop's leak: growth that comes only between its bursts, blocks that
     * replace others, and blocks that follow larger inputs. */
    if ((watch->loop && 3 * trend.rises < count - 1) ||
        takes_the_place_of_others(watch, history, trend) ||
        (!trend.is_by_blocks && th_inputs_grow(&watch->shapes)))
        return (th_trend){0};
    if (was_given_back(watch, history, trend) ||
        (only_computes(watch) && was_gathered(growth, watch, history, trend)))
        trend.kind = TH_TREND_RELEASED;
    return trend;
}

static uint8_t activities_of(const th_growth *growth, const th_growing_site *growing) {
    return growth->sites->trace->loops->activities[growing->stack];
}

/* The stack decides where there is one, since the optimizer's phase also covers its closure. */
static bool is_optimizer_state(const th_growth *growth, const th_growing_site *growing) {
    const th_history *history = &growth->watches[0].histories.items[growing->site];
    if (growing->stack && growth->sites->trace->loops->has_calls)
        return activities_of(growth, growing) & TH_IN_OPTIMIZER;
    return history->optimizer_gain > 0 && history->optimizer_gain >= history->gain / 3;
}

static th_growing_site judge_site(const th_growth *growth, const th_watch *watch, uint32_t site) {
    const th_history *history = &watch->histories.items[site];
    th_trend trend = history->samples ? find_trend(growth, watch, history) : (th_trend){0};
    th_growing_site growing = {.site = site,
                               .stack = history->stack,
                               .kind = trend.kind,
                               .loop = watch->loop,
                               .bytes_per_step = trend.bytes_per_sample / (double)watch->stride,
                               .blocks_per_step = trend.blocks_per_sample / (double)watch->stride,
                               .live_bytes = history->bytes_at_last_end,
                               .until_step = watch->skipped + trend.to * watch->stride + 1};
    if (trend.kind == TH_TREND_LEAK && growth->sites->trace->lacks_frees)
        growing.excuse = TH_EXCUSE_UNSEEN_FREES;
    else if (trend.kind == TH_TREND_UNDECIDED)
        growing.excuse = TH_EXCUSE_FEW_RISES;
    else if (trend.kind == TH_TREND_LEAK && !trend.is_by_blocks &&
             th_inputs_may_grow(&watch->shapes))
        growing.excuse = TH_EXCUSE_INPUTS;
    else if (trend.kind == TH_TREND_LEAK && only_computes(watch) &&
             growing.bytes_per_step < LEAST_TENSOR_BYTES)
        growing.excuse = TH_EXCUSE_RESULTS;
    return growing;
}

static bool goes_on(const th_growing_site *growing) {
    return growing->kind == TH_TREND_LEAK || growing->kind == TH_TREND_UNDECIDED;
}

static int gravity_of(const th_growing_site *growing) {
    return !growing->kind ? 0 : !goes_on(growing) ? 1 : growing->excuse ? 2 : 3;
}

/* An optimizer makes state for each weight when that first gets a gradient, which for an expert or
 * a layer that thaws can be at any step. So new state excuses growth, unless another site leaks: a
 * program that leaks whole models leaks their weights too. */
static void settle_excuses(th_growth *growth) {
    th_growing_site *first = growth->found.items;
    bool has_new_state = false, has_leak = false;
    for (size_t i = 0; i < growth->found.count; i++)
        has_new_state |= goes_on(&first[i]) && is_optimizer_state(growth, &first[i]);
    for (size_t i = 0; i < growth->found.count; i++) {
        uint8_t activities = activities_of(growth, &first[i]);
        if (has_new_state && goes_on(&first[i]) &&
            (!first[i].stack || !growth->sites->trace->loops->has_calls ||
             activities & (TH_IN_OPTIMIZER | TH_IN_BACKWARD)))
            first[i].excuse = TH_EXCUSE_OPTIMIZER_STATE;
        has_leak |= first[i].kind == TH_TREND_LEAK && !first[i].excuse;
    }
    for (size_t i = 0; i < growth->found.count; i++) {
        if (has_leak && first[i].kind == TH_TREND_LEAK && first[i].excuse != TH_EXCUSE_INPUTS)
            first[i].excuse = TH_EXCUSE_NONE;
        first[i].kind = first[i].excuse ? TH_TREND_UNDECIDED : first[i].kind;
        growth->leak_count += first[i].kind == TH_TREND_LEAK;
        growth->undecided_count += first[i].kind == TH_TREND_UNDECIDED;
    }
}

static int fastest_first(const void *left, const void *right) {
    const th_growing_site *a = left, *b = right;
    return a->bytes_per_step != b->bytes_per_step ? TH_COMPARE(b->bytes_per_step, a->bytes_per_step)
                                                  : TH_COMPARE(a->site, b->site);
}

/* A block that keeps growing passes through the size classes, and none of them shows it. */
static bool total_grows(const th_watch *watch) {
    size_t count = th_sample_count(watch), rises = 0;
    for (size_t i = count / 2; i && i < count; i++)
        rises += watch->byte_samples[i] > watch->byte_samples[i - 1];
    return rises >= TH_MIN_SAMPLES && rises == count - count / 2 && !th_inputs_grow(&watch->shapes);
}

void th_growth_finish(th_growth *growth) {
    if (growth->sites->trace->lacks_blocks)
        return;
    for (size_t i = 0; i < growth->watch_count; i++)
        th_watch_finish(&growth->watches[i]);
    for (uint32_t site = 0; site < growth->watches[0].histories.count; site++) {
        th_growing_site gravest = judge_site(growth, &growth->watches[0], site);
        for (size_t i = 1; i < growth->watch_count; i++) {
            th_growing_site next = judge_site(growth, &growth->watches[i], site);
            bool is_faster = gravest.loop && next.bytes_per_step > gravest.bytes_per_step;
            if (2 * gravity_of(&next) + is_faster > 2 * gravity_of(&gravest))
                gravest = next;
        }
        if (gravest.kind)
            TH_APPEND(growth->found, gravest);
    }
    settle_excuses(growth);
    growth->grows_unplaced = !growth->sites->trace->has_stacks && total_grows(&growth->watches[0]);
    th_sort(growth->found.items, growth->found.count, sizeof(th_growing_site), fastest_first);
}

void th_growth_release(th_growth *growth) {
    for (size_t i = 0; i < growth->watch_count; i++)
        th_watch_release(&growth->watches[i]);
    free(growth->found.items);
}
