#include "analysis/page/charts.h"

#include "analysis/render/json_parts.h"

#include <inttypes.h>

enum {
    MAX_FLAME_STACKS = 1500,
    MAX_FLAME_DEPTH = 96,
    MAX_FLAME_TEXT = 400 << 10,
    MAX_MAP_RANGES = 4000,
    MAX_MAP_SITES = 400,
    MAP_RESOLUTION = 10000 /* blocks below this share of the map may be drawn as one */
};

static void push_count(json_t *array, uint64_t value) {
    json_array_append_new(array, json_integer((json_int_t)value));
}

/* Six numbers a point, in one flat array. */
static json_t *timeline_json(const th_report *report) {
    json_t *numbers = json_array();
    uint64_t first_ns = 0, elapsed_ns = 0;
    for (size_t i = 0; i < report->timeline.points.count; i++) {
        const th_timeline_point *point = &report->timeline.points.items[i];
        first_ns = first_ns ? first_ns : point->time_ns;
        elapsed_ns = th_max(elapsed_ns, point->time_ns - th_min(first_ns, point->time_ns));
        const uint64_t row[] = {point->position, elapsed_ns / 1000, point->steps_done,
                                point->lowest,   point->highest,    point->committed};
        for (size_t column = 0; column < TH_COUNT(row); column++)
            push_count(numbers, row[column]);
    }
    return numbers;
}

/* A layer changes at few points, so it is a flat array of pairs: a point's index, and the bytes
 * from there on. */
static json_t *layer_json(const th_timeline *timeline, const char *name, bool is_site,
                          size_t index) {
    json_t *changes = json_array();
    uint64_t before = 0;
    for (size_t i = 0; i < timeline->points.count; i++) {
        const th_layers *layers = &timeline->points.items[i].layers;
        uint64_t bytes = is_site ? layers->by_site[index] : layers->by_kind[index];
        if (bytes != before) {
            push_count(changes, i);
            push_count(changes, before = bytes);
        }
    }
    return json_pack("{ss so}", "name", name, "changes", changes);
}

static json_t *layers_json(const th_report *report) {
    const th_timeline *timeline = &report->timeline;
    json_t *kinds = json_array(), *sites = json_array();
    for (th_memory_kind kind = TH_KIND_WEIGHTS; report->kinds && kind < TH_KIND_OTHER; kind++)
        json_array_append_new(kinds, layer_json(timeline, th_kind_name(kind), false, kind));
    for (size_t i = 0; i < timeline->stacked_site_count; i++)
        json_array_append_new(
            sites,
            layer_json(timeline, th_site_label(&report->sites, timeline->stacked_sites[i]).text,
                       true, i));
    return json_pack("{so so}", "kind", kinds, "site", sites);
}

typedef struct flame {
    th_sites *sites;
    json_t *frames; /* [label, th_frame_owner] */
    th_key_map numbers;
    size_t text_bytes;
} flame;

static size_t add_frame(flame *f, uint64_t key, const char *label, th_frame_owner owner) {
    th_key_map_set(&f->numbers, key, json_array_size(f->frames));
    json_array_append_new(f->frames, json_pack("[si]", label, (int)owner));
    f->text_bytes += strlen(label);
    return json_array_size(f->frames) - 1;
}

/* The bytes, then the frames from the outermost in. */
static json_t *stack_json(flame *f, const th_holding *holding) {
    uint32_t shown[TH_MAX_STACK_DEPTH], site = (uint32_t)(holding->key >> 32);
    size_t depth =
        th_min(th_shown_frames(f->sites, holding->largest.stack, false, shown), MAX_FLAME_DEPTH);
    json_t *stack = json_array();
    push_count(stack, holding->bytes);
    if (!depth)
        push_count(stack, add_frame(f, UINT64_MAX, th_site_label(f->sites, site).text,
                                    TH_OWNER_FRAMEWORK));
    while (depth--) {
        size_t number = th_key_map_get(&f->numbers, shown[depth]);
        if (number == TH_NOWHERE)
            number = add_frame(f, shown[depth],
                               th_frame_label(&f->sites->trace->names, shown[depth]).text,
                               th_owner_of(f->sites, shown[depth]));
        push_count(stack, number);
    }
    return stack;
}

static json_t *flame_json(const th_moment *moment, th_sites *sites) {
    flame f = {.sites = sites, .frames = json_array()};
    json_t *stacks = json_array();
    th_holdings holdings = th_group_blocks(moment, sites, TH_BY_STACK);
    for (size_t i = 0;
         i < th_min(holdings.count, MAX_FLAME_STACKS) && f.text_bytes < MAX_FLAME_TEXT; i++)
        json_array_append_new(stacks, stack_json(&f, &holdings.items[i]));
    free(holdings.items);
    th_key_map_release(&f.numbers);
    return json_pack("{so so}", "frames", f.frames, "stacks", stacks);
}

typedef struct run {
    uint64_t offset, size, count;
    size_t site; /* its row in the table of sites */
    bool is_pending;
} run;

typedef struct mapper {
    const th_moment *moment;
    th_sites *sites;
    th_key_map row_of_site;
    uint64_t finest;
    size_t next_block;
} mapper;

static void push_run(json_t *runs, run r) {
    const uint64_t row[] = {r.offset, r.size, r.count, th_min(r.site, MAX_MAP_SITES), r.is_pending};
    for (size_t column = 0; r.count && column < TH_COUNT(row); column++)
        push_count(runs, row[column]);
}

/* Five numbers for each block, or for each run of blocks that are too small to tell apart. */
static json_t *range_json(mapper *m, const th_range *range) {
    json_t *runs = json_array();
    run open = {0};
    uint64_t free_bytes = 0, largest_gap = 0, next = 0;
    for (; m->next_block < m->moment->blocks.count; m->next_block++) {
        const th_held_block *held = &m->moment->blocks.items[m->next_block];
        if (held->block.address < range->address)
            continue;
        uint64_t offset = held->block.address - range->address;
        if (offset >= range->size)
            break;
        uint64_t end = th_min(offset + held->block.size + held->block.rounding, range->size);
        uint64_t gap = offset - th_min(offset, next);
        free_bytes += gap;
        largest_gap = th_max(largest_gap, gap);
        next = th_max(next, end);
        if (open.count && next - open.offset <= m->finest) {
            open.size = next - open.offset;
            open.count++;
            continue;
        }
        push_run(runs, open);
        open = (run){offset, end - offset, 1,
                     th_key_map_get(&m->row_of_site, th_site_of(m->sites, &held->block)),
                     held->state == TH_BLOCK_RETIRED};
    }
    push_run(runs, open);
    return json_pack("{ss sI sI sI so}", "address",
                     th_message_of("0x%" PRIx64, range->address).text, "size",
                     (json_int_t)range->size, "free", (json_int_t)(free_bytes + range->size - next),
                     "gap", (json_int_t)th_max(largest_gap, range->size - next), "runs", runs);
}

static json_t *map_json(const th_moment *moment, th_sites *sites) {
    mapper m = {.moment = moment, .sites = sites};
    th_holdings holdings = th_group_blocks(moment, sites, TH_BY_SITE);
    for (size_t i = 0; i < holdings.count; i++)
        th_key_map_set(&m.row_of_site, holdings.items[i].key, i);
    size_t count = th_min(moment->ranges.count, MAX_MAP_RANGES);
    for (size_t i = 0; i < count; i++)
        m.finest += moment->ranges.items[i].size / MAP_RESOLUTION + 1;
    json_t *ranges = json_array();
    for (size_t i = 0; i < count; i++)
        json_array_append_new(ranges, range_json(&m, &moment->ranges.items[i]));
    free(holdings.items);
    th_key_map_release(&m.row_of_site);
    return json_pack("{so sI}", "ranges", ranges, "left_out",
                     (json_int_t)(moment->ranges.count - count));
}

json_t *th_charts_json(th_report *report) {
    const th_trace *trace = report->trace;
    const th_moment *mapped = trace->oom_count ? &report->failure.moment : &report->peak;
    return json_pack("{so so sI sI so so}", "timeline", timeline_json(report), "layers",
                     layers_json(report), "peak_at", (json_int_t)trace->peak_position, "oom_at",
                     (json_int_t)trace->last_oom_position, "flame",
                     flame_json(&report->peak, &report->sites), "map",
                     map_json(mapped, &report->sites));
}
