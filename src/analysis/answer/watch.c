#include "analysis/answer/watch.h"

struct th_stack_growth {
    int64_t bytes, blocks;
    bool has_changed;
};

th_watch th_watch_start(th_sites *sites, const th_loop *loop) {
    const th_trace *trace = sites->trace;
    uint64_t iterations = loop ? loop->count : trace->step_count;
    uint64_t stride = th_max(1, (iterations + TH_MAX_SAMPLES - 1) / TH_MAX_SAMPLES);
    return (th_watch){.sites = sites,
                      .loop = loop,
                      .iterations = iterations,
                      .stride = stride,
                      .skipped = iterations % stride,
                      .first_end = UINT64_MAX,
                      .stack_growth =
                          th_zeroed(trace->names.stacks.count + 1, sizeof(struct th_stack_growth)),
                      .shapes = th_shapes_start(trace, trace->loops->activities)};
}

static bool is_under_way(const th_watch *watch) {
    return watch->done && watch->done < watch->iterations;
}

static uint64_t last_request(const th_trace *trace) {
    return th_max(trace->last_alloc_position, trace->last_oom_position);
}

static void change(th_watch *watch, const th_walk *walk, const th_trace_block *block,
                   int64_t sign) {
    uint32_t site = th_site_of(watch->sites, block);
    while (watch->histories.count <= site)
        TH_APPEND(watch->histories, (th_history){0});
    th_history *history = &watch->histories.items[site];
    uint64_t number = walk->held.items[walk->event.block].number;
    int64_t bytes = sign * (int64_t)block->size;
    history->bytes += (uint64_t)bytes;
    history->blocks += (uint64_t)sign;
    history->young_bytes += number >= watch->first_young ? (uint64_t)bytes : 0;
    if (walk->position < last_request(walk->trace))
        history->lowest_after = th_min(history->lowest_after, history->bytes);
    watch->bytes += (uint64_t)bytes;
    watch->blocks += (uint64_t)sign;
    watch->inherited += !number && !block->stack ? (uint64_t)sign : 0;
    watch->old += number < watch->first_end ? (uint64_t)sign : 0;
    if (is_under_way(watch)) {
        history->gain += bytes;
        history->optimizer_gain += block->phase == TH_PHASE_OPTIMIZER ? bytes : 0;
        watch->stack_growth[block->stack].bytes += bytes;
        watch->stack_growth[block->stack].blocks += sign;
        watch->stack_growth[block->stack].has_changed = true;
    }
    if (!history->has_changed)
        TH_APPEND(watch->changed, site);
    history->has_changed = true;
}

static void take_sample(th_history *history, size_t sample, bool is_first) {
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

static void find_oldest_blocks(th_watch *watch, const th_walk *walk) {
    for (size_t site = 0; site < watch->histories.count; site++)
        watch->histories.items[site].oldest = UINT64_MAX;
    for (size_t i = 0; i < walk->held.count; i++) {
        const th_held_block *held = &walk->held.items[i];
        if (held->state == TH_BLOCK_FREE || held->number == watch->first_young)
            continue;
        uint64_t *oldest = &watch->histories.items[th_site_of(watch->sites, &held->block)].oldest;
        *oldest = th_min(*oldest, held->number);
    }
}

static void end_iteration(th_watch *watch, const th_walk *walk, uint64_t next_alloc) {
    bool counts = ++watch->done > watch->skipped && watch->done <= watch->iterations;
    uint64_t counted = watch->done - 1 - watch->skipped;
    size_t sample = counted / watch->stride;
    if (counts && counted % watch->stride == 0) {
        for (size_t site = 0; site < watch->histories.count; site++)
            take_sample(&watch->histories.items[site], sample, true);
        watch->byte_samples[sample] = watch->bytes;
        watch->block_samples[sample] = watch->blocks;
        watch->inherited_samples[sample] = watch->inherited;
    }
    for (size_t i = 0; i < watch->changed.count; i++) {
        th_history *history = &watch->histories.items[watch->changed.items[i]];
        if (counts)
            take_sample(history, sample, false);
        history->bytes_at_last_end = history->lowest_after = history->bytes;
        history->young_bytes = 0;
        history->has_changed = false;
    }
    watch->changed.count = 0;
    watch->first_young = next_alloc;
    watch->first_end = th_min(watch->first_end, next_alloc);
    if (counts)
        watch->sample_ends[sample] = next_alloc;
    if (watch->done == watch->iterations)
        find_oldest_blocks(watch, walk);
    th_shapes_end_iteration(&watch->shapes);
}

void th_watch_observe(th_watch *watch, const th_walk *walk) {
    th_event_kind kind = walk->event.kind;
    if (!watch->loop && kind == TH_EVENT_STEP)
        end_iteration(watch, walk, walk->allocs + 1);
    if (watch->loop && kind == TH_EVENT_ALLOC && watch->done < watch->iterations &&
        watch->loop->ends[watch->done] == walk->allocs)
        end_iteration(watch, walk, walk->allocs);
    if (kind == TH_EVENT_FREE || kind == TH_EVENT_TAG)
        change(watch, walk, &walk->block, -1);
    if (th_event_allocates(kind) || kind == TH_EVENT_TAG)
        change(watch, walk, &walk->held.items[walk->event.block].block, 1);
    if (kind == TH_EVENT_ALLOC && (is_under_way(watch) || (!watch->done && !watch->loop)))
        th_shapes_observe(&watch->shapes, &walk->block);
    if (walk->position != last_request(walk->trace))
        return;
    watch->old_at_last_alloc = watch->old;
    for (size_t site = 0; site < watch->histories.count; site++)
        watch->histories.items[site].bytes_at_last_alloc = watch->histories.items[site].bytes;
}

static bool grew_more(struct th_stack_growth a, struct th_stack_growth b) {
    return (a.blocks > 0) != (b.blocks > 0) ? a.blocks > 0 : a.bytes > b.bytes;
}

void th_watch_finish(th_watch *watch) {
    const struct th_stack_growth *grown = watch->stack_growth;
    for (uint32_t stack = 1; stack <= watch->sites->trace->names.stacks.count; stack++) {
        if (!grown[stack].has_changed)
            continue;
        uint32_t site = th_site_of(watch->sites, &(th_trace_block){.stack = stack});
        uint32_t *best = &watch->histories.items[site].stack;
        if (!*best || grew_more(grown[stack], grown[*best]))
            *best = stack;
    }
}

void th_watch_release(th_watch *watch) {
    for (size_t site = 0; site < watch->histories.count; site++)
        free(watch->histories.items[site].samples);
    free(watch->histories.items);
    free(watch->changed.items);
    free(watch->stack_growth);
    th_shapes_release(&watch->shapes);
}
