#include "analysis/render/added_answer.h"

#include "analysis/answer/added.h"
#include "analysis/render/leaks_answer.h"

static json_t *kept_json(const th_moment *end, th_sites *sites) {
    th_holdings stacks = th_group_blocks(end, sites, TH_BY_STACK);
    json_t *rows = json_array();
    for (const th_holding *held = stacks.items; held < stacks.items + stacks.count; held++) {
        uint32_t site = th_site_of(sites, &held->largest), stack = held->largest.stack;
        json_t *row = th_json_site(th_site_label(sites, site).text, sites, stack);
        json_object_set_new(row, "stack", th_json_whole_stack(sites, stack));
        json_object_set_new(row, "held_by", th_keepers_json(sites, site));
        th_put_count(row, "bytes", held->bytes);
        th_put_count(row, "blocks", held->blocks);
        json_array_append_new(rows, row);
    }
    free(stacks.items);
    return rows;
}

json_t *th_added_json(const th_trace *trace) {
    th_sites sites = th_sites_start(trace);
    th_added added = th_find_added(trace);
    json_t *json =
        json_pack("{ss so so so}", "name", th_names_text(&trace->names, trace->device_name),
                  "warnings", th_json_warnings(trace), "sites",
                  th_json_holders(&added.peak, &sites), "kept", kept_json(&added.end, &sites));
    th_put_count(json, "peak_bytes", added.peak.levels.requested);
    th_put_count(json, "kept_bytes", added.end.levels.requested);
    th_added_release(&added);
    th_sites_release(&sites);
    return json;
}

void th_write_added_text(FILE *out, const json_t *answer, size_t rows) {
    const json_t *devices = json_object_get(answer, "devices");
    if (!json_array_size(devices))
        fputs("Nothing was allocated during the recording.\n", out);
    for (size_t i = 0; i < json_array_size(devices); i++) {
        const json_t *device = json_array_get(devices, i);
        fprintf(out, "%sThe recording added %s at most, and kept %s, on ", i ? "\n" : "",
                TH_SIZE_AT(device, "peak_bytes"), TH_SIZE_AT(device, "kept_bytes"));
        th_end_line_with(out, th_get_text(device, "name"));
        th_write_holders(out, "Added at its peak", json_object_get(device, "sites"), "site", rows);
        th_write_holders(out, "Kept at the end", json_object_get(device, "kept"), "site", rows);
    }
}
