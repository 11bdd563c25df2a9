#include "analysis/render/diff_answer.h"

#include <inttypes.h>
#include <stdlib.h>

json_t *th_differences_json(const th_comparison *comparison) {
    json_t *rows = json_array();
    for (size_t i = 0; i < comparison->differences.count; i++) {
        const th_difference *difference = &comparison->differences.items[i];
        json_t *row = th_json_site(th_names_text(&comparison->labels, difference->label),
                                   comparison->sides[difference->example_side].sites,
                                   difference->example_stack);
        json_object_set_new(row, "change_bytes", json_integer(th_change_of(difference)));
        th_put_count(row, "a_bytes", difference->bytes[0]);
        th_put_count(row, "b_bytes", difference->bytes[1]);
        th_put_count(row, "a_blocks", difference->blocks[0]);
        th_put_count(row, "b_blocks", difference->blocks[1]);
        json_array_append_new(rows, row);
    }
    return rows;
}

static th_message signed_size(int64_t bytes) {
    return th_message_of("%s%s", bytes < 0 ? "-" : bytes ? "+" : "", TH_SIZE(llabs(bytes)));
}

void th_write_differences(FILE *out, const json_t *list, const char *a, const char *b,
                          size_t rows) {
    if (json_array_size(list))
        fprintf(out, "%12s %12s %12s %8s\n", "Change", a, b, "Blocks");
    for (size_t i = 0; i < th_min(json_array_size(list), rows); i++) {
        const json_t *site = json_array_get(list, i);
        fprintf(out, "%12s %12s %12s %+8" PRId64 "  ",
                signed_size(th_get_number(site, "change_bytes")).text, TH_SIZE_AT(site, "a_bytes"),
                TH_SIZE_AT(site, "b_bytes"),
                th_get_number(site, "b_blocks") - th_get_number(site, "a_blocks"));
        th_end_line_with(out, th_get_text(site, "site"));
    }
    th_write_more(out, list, rows);
}

static void write_side(FILE *out, const char *name, const json_t *side) {
    fprintf(out, "%s: %s requested", name, TH_SIZE_AT(side, "requested_bytes"));
    if (th_has_number(side, "committed_bytes"))
        fprintf(out, " and %s committed", TH_SIZE_AT(side, "committed_bytes"));
    fprintf(out, " at %s of ", th_get_text(side, "moment"));
    th_end_line_with(out, th_get_text(side, "file"));
}

void th_write_diff_text(FILE *out, const json_t *diff, size_t rows) {
    const json_t *sites = json_object_get(diff, "sites");
    write_side(out, "A", json_object_get(diff, "a"));
    write_side(out, "B", json_object_get(diff, "b"));
    if (json_array_size(sites))
        fprintf(out, "\nB differs by %s, at %zu site%s.\n\n",
                signed_size(th_get_number(diff, "change_bytes")).text, json_array_size(sites),
                th_plural(json_array_size(sites)));
    else
        fputs("\nEvery site holds the same in both.\n", out);
    th_write_differences(out, sites, "A", "B", rows);
}
