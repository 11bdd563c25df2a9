#include "analysis/answer/growth.h"

struct th_stack_growth {
    int64_t bytes, blocks;
    bool has_changed;
};

struct th_site_history {
    uint64_t bytes, blocks, bytes_at_last_step, bytes_at_last_alloc;
    uint64_t young_bytes; /* of the step under way */
    th_samples *samples;  /* NULL while no block has outlived a step */
    uint32_t stack;
    bool has_changed;
};

th_growth th_growth_start(th_sites *sites) {
    const th_trace *trace = sites->trace;
    uint64_t stride = th_max(1, (trace->step_count + TH_MAX_SAMPLES - 1) / TH_MAX_SAMPLES);
    return (th_growth){.sites = sites,
                       .stack_growth =
                           th_zeroed(trace->names.stacks.count + 1, sizeof(struct th_stack_growth)),
                       .steps_per_sample = stride,
                       .skipped_steps = trace->step_count % stride};
}

static void change(th_growth *growth, const th_walk *walk, const th_trace_block *block,
                   int64_t sign) {
    uint32_t site = th_site_of(growth->sites, block);
    while (growth->histories.count <= site)
        TH_APPEND(growth->histories, (struct th_site_history){0});
    struct th_site_history *history = &growth->histories.items[site];
    int64_t bytes = sign * (int64_t)block->size;
    history->bytes += (uint64_t)bytes;
    history->blocks += (uint64_t)sign;
    if (walk->held.items[walk->event.block].steps_before == (uint32_t)walk->steps_done)
        history->young_bytes += (uint64_t)bytes;
    if (walk->steps_done && walk->steps_done < walk->trace->step_count) {
        growth->stack_growth[block->stack].bytes += bytes;
        growth->stack_growth[block->stack].blocks += sign;
        growth->stack_growth[block->stack].has_changed = true;
    }
    if (!history->has_changed)
        TH_APPEND(growth->changed, site);
    history->has_changed = true;
}

static void take_sample(struct th_site_history *history, size_t sample, bool is_first) {
    if (!history->samples && (!history->blocks || !is_first))
        return;
    if (!history->samples)
        history->samples = th_zeroed(1, sizeof(th_samples));
    uint64_t *bytes = &history->samples->bytes[sample], *blocks = &history->samples->blocks[sample];
    uint64_t *older = &history->samples->older_bytes[sample],
             older_now = history->bytes - history->young_bytes;
    *older = is_first ? older_now : th_min(*older, older_now);
    *bytes = is_first ? history->bytes : th_min(*bytes, history->bytes);
    *blocks = is_first ? history->blocks : th_min(*blocks, history->blocks);
}

static void end_step(th_growth *growth, uint64_t step) {
    bool counts = step > growth->skipped_steps && step <= growth->sites->trace->step_count;
    uint64_t counted = step - 1 - growth->skipped_steps;
    size_t sample = counted / growth->steps_per_sample;
    if (counts && counted % growth->steps_per_sample == 0)
        for (size_t site = 0; site < growth->histories.count; site++)
            take_sample(&growth->histories.items[site], sample, true);
    for (size_t i = 0; i < growth->changed.count; i++) {
        struct th_site_history *history = &growth->histories.items[growth->changed.items[i]];
        if (counts)
            take_sample(history, sample, false);
        history->bytes_at_last_step = history->bytes;
        history->young_bytes = 0;
        history->has_changed = false;
    }
    growth->changed.count = 0;
}

void th_growth_observe(th_growth *growth, const th_walk *walk) {
    th_event_kind kind = walk->event.kind;
    if (kind == TH_EVENT_FREE || kind == TH_EVENT_TAG)
        change(growth, walk, &walk->block, -1);
    if (th_event_allocates(kind) || kind == TH_EVENT_TAG)
        change(growth, walk, &walk->held.items[walk->event.block].block, 1);
    if (kind == TH_EVENT_STEP)
        end_step(growth, walk->steps_done);
    if (walk->position == walk->trace->last_alloc_position)
        for (size_t site = 0; site < growth->histories.count; site++)
            growth->histories.items[site].bytes_at_last_alloc = growth->histories.items[site].bytes;
}

static bool grew_more(struct th_stack_growth a, struct th_stack_growth b) {
    return (a.blocks > 0) != (b.blocks > 0) ? a.blocks > 0 : a.bytes > b.bytes;
}

static void choose_stacks(th_growth *growth) {
    const struct th_stack_growth *grown = growth->stack_growth;
    for (uint32_t stack = 1; stack <= growth->sites->trace->names.stacks.count; stack++) {
        if (!grown[stack].has_changed)
            continue;
        uint32_t *best =
            &growth->histories.items[th_site_of(growth->sites, &(th_trace_block){.stack = stack})]
                 .stack;
        if (!*best || grew_more(grown[stack], grown[*best]))
            *best = stack;
    }
}

static int fastest_first(const void *left, const void *right) {
    const th_growing_site *a = left, *b = right;
    return a->bytes_per_step != b->bytes_per_step ? TH_COMPARE(b->bytes_per_step, a->bytes_per_step)
                                                  : TH_COMPARE(a->site, b->site);
}

/* Steps that were inferred may be the layers of one pass, whose activations pile up until it ends.
 * What truly leaked is still held when the program makes its last allocation. */
static bool was_given_back(const th_trace *trace, const struct th_site_history *history,
                           th_trend trend) {
    return trace->anchor.is_set &&
           history->bytes_at_last_alloc <= history->samples->bytes[trend.from];
}

void th_growth_finish(th_growth *growth) {
    const th_trace *trace = growth->sites->trace;
    uint64_t stride = growth->steps_per_sample;
    choose_stacks(growth);
    for (uint32_t site = 0; site < growth->histories.count; site++) {
        const struct th_site_history *history = &growth->histories.items[site];
        if (!history->samples)
            continue;
        th_trend trend = th_find_trend(history->samples, trace->step_count / stride);
        if (trend.kind == TH_TREND_LEAK && was_given_back(trace, history, trend))
            trend.kind = TH_TREND_RELEASED;
        th_growing_site growing = {.site = site,
                                   .stack = history->stack,
                                   .kind = trend.kind,
                                   .bytes_per_step = trend.bytes_per_sample / (double)stride,
                                   .blocks_per_step = trend.blocks_per_sample / (double)stride,
                                   .live_bytes = history->bytes_at_last_step,
                                   .until_step = growth->skipped_steps + trend.to * stride + 1};
        if (trend.kind)
            TH_APPEND(growth->found, growing);
        growth->leak_count += trend.kind == TH_TREND_LEAK;
    }
    th_sort(growth->found.items, growth->found.count, sizeof(th_growing_site), fastest_first);
}

void th_growth_release(th_growth *growth) {
    for (size_t site = 0; site < growth->histories.count; site++)
        free(growth->histories.items[site].samples);
    free(growth->histories.items);
    free(growth->changed.items);
    free(growth->stack_growth);
    free(growth->found.items);
}
