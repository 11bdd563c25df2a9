#include "analysis/render/answers_text.h"

#include "analysis/render/failure_answer.h"
#include "analysis/render/kinds_answer.h"
#include "analysis/render/leaks_answer.h"

#include <inttypes.h>

static void write_split(FILE *out, const char *when, const json_t *split) {
    if (json_is_object(split))
        fprintf(out, "%-20s%12s%12s%12s%12s%12s\n", when, TH_SIZE_AT(split, "committed_bytes"),
                TH_SIZE_AT(split, "live_bytes"), TH_SIZE_AT(split, "rounding_bytes"),
                TH_SIZE_AT(split, "pending_bytes"), TH_SIZE_AT(split, "cached_bytes"));
}

static void write_moment(FILE *out, const char *when, const json_t *moment, size_t rows) {
    int64_t live = th_get_number(json_object_get(moment, "split"), "live_bytes");
    bool has_pending = live && live < th_get_number(moment, "requested_bytes");
    th_message heading = th_message_of("Live%s at %s", has_pending ? " or pending" : "", when);
    const char *title = heading.text;
    th_write_kinds(out, title, moment, rows);
    th_write_holders(out, title, json_object_get(moment, "sites"), "site", rows);
    th_write_holders(out, title, json_object_get(moment, "tags"), "tag", rows);
}

void th_write_report_text(FILE *out, const json_t *report, size_t rows) {
    const json_t *peak = json_object_get(report, "peak"), *oom = json_object_get(report, "oom");
    th_write_heading(out, report);
    if (json_is_object(json_object_get(peak, "split")))
        fprintf(out, "\n%-20s%12s%12s%12s%12s%12s\n", "", "Committed", "= live", "+ rounding",
                "+ pending", "+ cached");
    write_split(out, "At the failure", json_object_get(oom, "split"));
    write_split(out, "At peak requested", json_object_get(peak, "split"));
    write_split(out, "At peak committed", json_object_get(report, "split_at_peak_committed"));
    th_write_failure(out, oom);
    write_moment(out, "the failure", oom, rows);
    if (!json_equal(json_object_get(oom, "sites"), json_object_get(peak, "sites")))
        write_moment(out, "the peak", peak, rows);
    th_write_growth(out, "Leaks", json_object_get(report, "leaks"), rows);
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
    if (json_is_integer(json_object_get(side, "committed_bytes")))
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
