#include "analysis/render/json_parts.h"

#include <limits.h>

/* Beyond so many sites, each shows its own frame alone. */
enum { SITES_WITH_CALLERS = 200, MAX_FRAMES = 64, MAX_PARTS = 5 };

json_t *th_json_quantity(int64_t value) {
    return value == TALLY_UNSET ? json_null() : json_integer(value);
}

json_t *th_json_text(const char *text) {
    char clean[PATH_MAX];
    th_copy_as_utf8(th_slice_of(text), clean, sizeof clean);
    return json_string(clean);
}

json_t *th_json_rank(const th_trace *trace) {
    return trace->rank_plus_one ? json_integer((json_int_t)trace->rank_plus_one - 1) : json_null();
}

json_t *th_json_warnings(const th_trace *trace) {
    json_t *warnings = json_array();
    for (size_t i = 0; i < trace->warnings.count; i++)
        json_array_append_new(warnings, th_json_text(trace->warnings.items[i].text));
    return warnings;
}

void th_put_oom(json_t *object, const tally_oom *oom) {
    json_object_set_new(object, "verdict",
                        oom->verdict ? json_string(tally_oom_verdict_name(oom->verdict))
                                     : json_null());
    json_object_set_new(object, "request_bytes", th_json_quantity(oom->request_bytes));
    json_object_set_new(object, "allocated_bytes", th_json_quantity(oom->allocated_bytes));
    json_object_set_new(object, "pending_bytes", th_json_quantity(oom->pending_bytes));
    json_object_set_new(object, "cached_bytes", th_json_quantity(oom->cached_bytes));
    json_object_set_new(object, "committed_bytes", th_json_quantity(oom->committed_bytes));
    json_object_set_new(object, "largest_free_bytes", th_json_quantity(oom->largest_free_bytes));
    json_object_set_new(object, "limit_bytes", th_json_quantity(oom->limit_bytes));
}

static json_t *frames_json(const th_sites *sites, uint32_t stack, bool from_site,
                           size_t max_frames) {
    const th_trace_names *names = &sites->trace->names;
    uint32_t shown[TH_MAX_STACK_DEPTH];
    size_t count = th_min(th_shown_frames(sites, stack, from_site, shown), max_frames);
    json_t *frames = json_array();
    for (size_t i = 0; i < count; i++) {
        th_trace_frame frame = names->frames.items[shown[i]];
        json_array_append_new(frames,
                              json_pack("{ss sI ss}", "file", th_names_text(names, frame.file),
                                        "line", (json_int_t)frame.line, "function",
                                        th_names_text(names, frame.function)));
    }
    return frames;
}

json_t *th_json_whole_stack(const th_sites *sites, uint32_t stack) {
    return frames_json(sites, stack, false, TH_MAX_STACK_DEPTH);
}

static json_t *site_json(const char *label, const th_sites *sites, uint32_t stack,
                         size_t max_frames) {
    return json_pack("{ss so}", "site", label, "frames",
                     frames_json(sites, stack, true, max_frames));
}

json_t *th_json_site(const char *label, const th_sites *sites, uint32_t stack) {
    return site_json(label, sites, stack, MAX_FRAMES);
}

static void add_parts(json_t *rows, const th_key_map *row_of_site, const th_moment *moment,
                      th_sites *sites) {
    th_holdings parts = th_group_blocks(moment, sites, TH_BY_PART);
    for (size_t i = 0; i < parts.count; i++) {
        const th_holding *part = &parts.items[i];
        json_t *list = json_object_get(
            json_array_get(rows, th_key_map_get(row_of_site, part->key >> 32)), "parts");
        if ((uint32_t)part->key != TH_NO_FRAME && json_array_size(list) < MAX_PARTS)
            json_array_append_new(
                list,
                json_pack("{ss sI sI}", "site",
                          th_frame_label(&sites->trace->names, (uint32_t)part->key).text, "bytes",
                          (json_int_t)part->bytes, "blocks", (json_int_t)part->blocks));
    }
    free(parts.items);
}

json_t *th_json_holders(const th_moment *moment, th_sites *sites) {
    th_holdings holdings = th_group_blocks(moment, sites, TH_BY_SITE);
    th_key_map row_of_site = {0};
    json_t *rows = json_array();
    for (size_t i = 0; i < holdings.count; i++) {
        const th_holding *holding = &holdings.items[i];
        json_t *row = site_json(th_site_label(sites, (uint32_t)holding->key).text, sites,
                                holding->largest.stack, i < SITES_WITH_CALLERS ? MAX_FRAMES : 1);
        th_put_count(row, "bytes", holding->bytes);
        th_put_count(row, "blocks", holding->blocks);
        json_object_set_new(row, "parts", json_array());
        json_array_append_new(rows, row);
        th_key_map_set(&row_of_site, holding->key, i);
    }
    add_parts(rows, &row_of_site, moment, sites);
    th_key_map_release(&row_of_site);
    free(holdings.items);
    return rows;
}
