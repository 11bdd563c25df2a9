#include "analysis/read/changes.h"

#include "base/size_text.h"

#include <ctype.h>

/* The order of the events that one change gives: what its totals imply comes first, and committed
 * rises before the block does. */
enum { AT_START, IMPLIED, COMMITTED, STATED };

typedef struct placed_event {
    th_trace_event event;
    size_t change, turn;
} placed_event;

typedef struct builder {
    th_trace *trace;
    TH_ARRAY(placed_event) events;
    TH_ARRAY(placed_event) unexplained; /* the births of blocks that only the totals show */
    th_key_map by_key, by_size;
    TH_ARRAY(size_t) same_size; /* by block: the previous live block of its size */
    size_t position;
    const th_change *change;
    bool has_totals, has_step_begun;
    int64_t committed;
    uint64_t level, stated_peak, inherited, implied;
    uint64_t overcounted; /* freed, but still in the totals */
} builder;

void th_add_change(th_changes *changes, th_change change) {
    change.order = (uint32_t)changes->count;
    TH_APPEND(*changes, change);
}

static int by_time(const void *left, const void *right) {
    const th_change *a = left, *b = right;
    return a->event.time_ns != b->event.time_ns ? TH_COMPARE(a->event.time_ns, b->event.time_ns)
                                                : TH_COMPARE(a->order, b->order);
}

void th_sort_changes(th_changes *changes) {
    th_sort(changes->items, changes->count, sizeof *changes->items, by_time);
}

static uint64_t index_of(const char *device) {
    const char *colon = strrchr(device, ':');
    return colon ? strtoull(colon + 1, NULL, 10) & INT32_MAX : 0;
}

static bool is_named(const char *device, const char *wanted) {
    return th_slice_is_word(th_slice_of(device), wanted) ||
           (isdigit((unsigned char)*wanted) && !wanted[strspn(wanted, "0123456789")] &&
            strtoull(wanted, NULL, 10) == index_of(device));
}

static bool choose_device(const th_changes *changes, const char *wanted, th_trace *trace,
                          th_message *error) {
    const uint64_t off_the_host = UINT64_C(1) << 62, failed = off_the_host << 1;
    size_t count = trace->names.texts.count + 1;
    uint64_t *weights = th_zeroed(count, sizeof *weights), most = 0;
    for (const th_change *c = changes->items; c < changes->items + changes->count; c++)
        weights[c->device] =
            (weights[c->device] + 1) | (c->event.kind == TH_EVENT_OOM ? failed : 0);
    th_message listed = {""};
    for (uint32_t device = 1; device < count; device++) {
        const char *name = th_names_text(&trace->names, device);
        if (!weights[device])
            continue;
        listed = th_message_of("%s%s%s", listed.text, trace->device_count++ ? ", " : "", name);
        weights[device] |= th_is_cpu(&trace->names, device) ? 0 : off_the_host;
        if (weights[device] > most && (!wanted || is_named(name, wanted))) {
            most = weights[device];
            trace->device_name = device;
            trace->device = index_of(name);
        }
    }
    for (uint32_t device = 1; device < count; device++)
        if (weights[device] & failed && device != trace->device_name)
            th_trace_warn(trace, "%s ran out of memory; --device shows it",
                          th_names_text(&trace->names, device));
    free(weights);
    return most ||
           th_refuse(error, "the file has nothing on device %s; it has %s", wanted, listed.text);
}

static placed_event place(builder *b, th_event_kind kind, size_t turn, size_t block) {
    placed_event placed = {b->change->event, b->position, turn};
    placed.event.kind = kind;
    placed.event.block = block;
    if (turn == AT_START)
        placed = (placed_event){.event = {.kind = kind, .block = block}};
    TH_APPEND(b->events, placed);
    return placed;
}

static size_t add_sized(builder *b, uint64_t size) {
    return th_trace_add_block(b->trace, (th_trace_block){.size = size});
}

/* Returns a block of up to `size` unexplained bytes, the newest first. If they are part of a larger
 * block, that is split in two from its allocation on. */
static size_t take_unexplained(builder *b, uint64_t size) {
    placed_event birth = b->unexplained.items[b->unexplained.count - 1];
    uint64_t *whole = &b->trace->blocks.items[birth.event.block].size;
    if (*whole <= size) {
        b->unexplained.count--;
        return birth.event.block;
    }
    *whole -= size;
    birth.event.block = add_sized(b, size);
    TH_APPEND(b->events, birth);
    return birth.event.block;
}

static uint64_t let_go(builder *b, size_t turn, size_t block) {
    place(b, TH_EVENT_FREE, turn, block);
    b->level -= b->trace->blocks.items[block].size;
    return b->trace->blocks.items[block].size;
}

static void shed(builder *b, size_t turn, uint64_t size) {
    while (size && b->unexplained.count)
        size -= let_go(b, turn, take_unexplained(b, size));
}

static void reach(builder *b, uint64_t level) {
    if (level > b->level) {
        *(b->has_totals ? &b->implied : &b->inherited) += level - b->level;
        placed_event birth =
            place(b, b->has_totals ? TH_EVENT_ALLOC : TH_EVENT_INHERIT,
                  b->has_totals ? IMPLIED : AT_START, add_sized(b, level - b->level));
        TH_APPEND(b->unexplained, birth);
        b->level = level;
    }
    shed(b, IMPLIED, b->level - level);
    b->stated_peak = th_max(b->stated_peak, level);
    b->has_totals = true;
}

static void allocate(builder *b, const th_change *c) {
    size_t block = th_trace_add_block(b->trace, c->block);
    place(b, TH_EVENT_ALLOC, STATED, block);
    b->level += c->block.size;
    while (b->same_size.count <= block)
        TH_APPEND(b->same_size, c->key ? TH_NOWHERE : th_key_map_get(&b->by_size, c->block.size));
    th_key_map_set(c->key ? &b->by_key : &b->by_size, c->key ? c->key : c->block.size, block);
}

static void release(builder *b, const th_change *c) {
    size_t block =
        c->key ? th_key_map_take(&b->by_key, c->key) : th_key_map_take(&b->by_size, c->block.size);
    if (block < b->same_size.count) {
        if (b->same_size.items[block] != TH_NOWHERE)
            th_key_map_set(&b->by_size, c->block.size, b->same_size.items[block]);
        /* What a backward pass frees was saved for it. Without stacks nothing else shows that. */
        uint8_t *phase = &b->trace->blocks.items[block].phase;
        if (!*phase && c->block.phase == TH_PHASE_BACKWARD)
            *phase = TH_PHASE_FORWARD;
        let_go(b, STATED, block);
    } else if (b->has_totals) {
        shed(b, STATED, c->block.size);
    } else {
        block = add_sized(b, c->block.size);
        place(b, TH_EVENT_INHERIT, AT_START, block);
        place(b, TH_EVENT_FREE, STATED, block);
        b->inherited += c->block.size;
    }
}

bool th_is_cpu(const th_trace_names *names, uint32_t device) {
    return strcmp(th_names_text(names, device), "cpu") == 0;
}

static void apply(builder *b, const th_change *c) {
    th_event_kind kind = c->event.kind;
    size_t stale =
        kind == TH_EVENT_ALLOC && c->key ? th_key_map_take(&b->by_key, c->key) : TH_NOWHERE;
    if (stale != TH_NOWHERE) { /* a thread that was not profiled freed it */
        uint64_t size = let_go(b, IMPLIED, stale);
        /* On the CPU the totals are the profiler's own, so they missed that free too. */
        if (th_is_cpu(&b->trace->names, b->trace->device_name))
            b->overcounted += size;
    }
    if (c->reserved > 0 && c->reserved != b->committed) {
        place(b, TH_EVENT_COMMITTED, b->committed ? COMMITTED : AT_START,
              add_sized(b, (uint64_t)c->reserved));
        b->committed = c->reserved;
    }
    if (c->allocated != TALLY_UNSET) {
        uint64_t after = (uint64_t)c->allocated, size = c->block.size;
        after -= th_min(after, b->overcounted);
        reach(b, kind == TH_EVENT_ALLOC  ? after - th_min(after, size)
                 : kind == TH_EVENT_FREE ? after + size
                                         : after);
        b->stated_peak = th_max(b->stated_peak, after);
    }
    if (kind == TH_EVENT_ALLOC)
        allocate(b, c);
    else if (kind == TH_EVENT_FREE)
        release(b, c);
    else if (kind == TH_EVENT_OOM || (kind == TH_EVENT_STEP && b->has_step_begun))
        place(b, kind, STATED, th_trace_add_block(b->trace, c->block));
    if (kind == TH_EVENT_OOM)
        b->trace->last_oom = th_bare_oom(c->block.size);
    b->has_step_begun = kind != TH_EVENT_STEP;
}

/* Within one change and turn, committed comes before inherited blocks, and frees before
 * allocations. */
static int by_place(const void *left, const void *right) {
    const placed_event *a = left, *b = right;
    if (a->change != b->change || a->turn != b->turn)
        return a->change != b->change ? TH_COMPARE(a->change, b->change)
                                      : TH_COMPARE(a->turn, b->turn);
    return a->event.kind != b->event.kind ? TH_COMPARE(b->event.kind, a->event.kind)
                                          : TH_COMPARE(a->event.block, b->event.block);
}

static uint64_t highest_level(const th_trace *trace) {
    uint64_t level = 0, peak = 0;
    for (size_t i = 0; i < trace->events.count; i++) {
        const th_trace_event *event = &trace->events.items[i];
        uint64_t size = trace->blocks.items[event->block].size;
        level += event->kind <= TH_EVENT_ALLOC ? size : event->kind == TH_EVENT_FREE ? -size : 0;
        peak = th_max(peak, level);
    }
    return peak;
}

static void say_what_is_missing(const builder *b) {
    th_trace *trace = b->trace;
    uint64_t peak = highest_level(trace);
    if (!b->has_totals)
        th_trace_add_limit(trace,
                           "This file has no totals, so it shows a rise of %s over the start. What "
                           "was live all along, such as the weights, is in none of its figures.",
                           TH_SIZE(peak - b->inherited));
    if (b->has_totals && b->inherited && th_is_cpu(&trace->names, trace->device_name))
        th_trace_add_limit(trace,
                           "%s of PyTorch's total is from an earlier profile in this process. It "
                           "may have been freed in between, so the peak may be that much too high.",
                           TH_SIZE(b->inherited));
    else if (b->has_totals && b->inherited && !trace->lacks_blocks)
        th_trace_add_limit(
            trace, "%s was live before the profile began, and the file cannot say what it is.",
            TH_SIZE(b->inherited));
    if (b->implied > peak / 100 && !trace->lacks_blocks)
        th_trace_add_limit(trace,
                           "The totals rose by %s in all without an event, as when a thread is not "
                           "profiled; that memory has no stack.",
                           TH_SIZE(b->implied));
    trace->lacks_frees = b->overcounted > 0;
    if (trace->lacks_frees)
        th_trace_add_limit(trace,
                           "A thread that was not profiled freed at least %s. Each such block "
                           "counts until its address is used again, so the peak may be too high.",
                           TH_SIZE(b->overcounted));
    if (b->has_totals && peak > b->stated_peak + b->stated_peak / 1000)
        th_trace_warn(trace,
                      "the file lacks some frees: its blocks reach %s, but its totals only %s",
                      TH_SIZE(peak), TH_SIZE(b->stated_peak));
}

bool th_trace_from_changes(const th_changes *changes, const char *wanted, th_trace *trace,
                           th_message *error) {
    if (!choose_device(changes, wanted, trace, error))
        return false;
    builder b = {.trace = trace};
    for (; b.position < changes->count; b.position++) {
        b.change = &changes->items[b.position];
        if (!b.change->device || b.change->device == trace->device_name)
            apply(&b, b.change);
    }
    th_sort(b.events.items, b.events.count, sizeof *b.events.items, by_place);
    for (size_t i = 0; i < b.events.count; i++)
        th_trace_add_event(trace, b.events.items[i].event);
    say_what_is_missing(&b);
    free(b.events.items);
    free(b.unexplained.items);
    free(b.same_size.items);
    th_key_map_release(&b.by_key);
    th_key_map_release(&b.by_size);
    return true;
}
