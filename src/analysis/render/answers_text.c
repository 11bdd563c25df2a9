#include "analysis/render/answers_text.h"

#include "analysis/render/json_parts.h"
#include "base/size_text.h"

#include <inttypes.h>

#define SIZE_AT(object, key) TH_SIZE(th_get_number(object, key))

enum { PARTS_SHOWN = 3, CALLERS_SHOWN = 4 };

/* Names come from the trace, and must not steer the terminal. */
static void write_name(FILE *out, const char *name) {
    for (const unsigned char *c = (const unsigned char *)name; *c; c++) {
        if (c[0] == 0xc2 && c[1] >= 0x80 && c[1] < 0xa0)
            fprintf(out, "\\x%02x", *++c);
        else if (*c < ' ' || *c == 0x7f)
            fprintf(out, "\\x%02x", *c);
        else
            fputc(*c, out);
    }
}

static void end_line_with(FILE *out, const char *name) {
    write_name(out, name);
    fputc('\n', out);
}

static void write_summary(FILE *out, const json_t *document) {
    const json_t *lines = json_object_get(document, "summary");
    for (size_t i = 0; i < json_array_size(lines); i++)
        end_line_with(out, json_string_value(json_array_get(lines, i)));
}

static void write_file_name(FILE *out, const json_t *document) {
    write_name(out, th_get_text(document, "file"));
    if (json_is_integer(json_object_get(document, "rank")))
        fprintf(out, " (rank %" PRId64 ")", th_get_number(document, "rank"));
}

static void write_heading(FILE *out, const json_t *document) {
    uint64_t events = (uint64_t)th_get_number(document, "events"),
             steps = (uint64_t)th_get_number(document, "steps");
    write_file_name(out, document);
    fprintf(out, ": %s, %" PRIu64 " event%s", th_get_text(document, "description"), events,
            th_plural(events));
    if (steps)
        fprintf(out, ", %" PRIu64 "%s step%s", steps,
                json_is_true(json_object_get(document, "steps_inferred")) ? " inferred" : "",
                th_plural(steps));
    if (th_get_number(document, "devices") > 1)
        fprintf(out, "\nThe file has %" PRId64 " devices; --device chooses another.",
                th_get_number(document, "devices"));
    fputs("\n\n", out);
    write_summary(out, document);
}

static int64_t sum_from(const json_t *list, size_t first, const char *key) {
    int64_t sum = 0;
    for (size_t i = first; i < json_array_size(list); i++)
        sum += th_get_number(json_array_get(list, i), key);
    return sum;
}

static void write_more(FILE *out, const json_t *list, size_t rows) {
    if (json_array_size(list) > rows)
        fprintf(out, "(%zu more; see --top)\n", json_array_size(list) - rows);
}

static void write_amounts(FILE *out, int64_t bytes, int64_t total, int64_t blocks) {
    fprintf(out, "%12s %6.1f%% %8" PRId64 "  ", TH_SIZE(bytes),
            total ? 100.0 * (double)bytes / (double)total : 0, blocks);
}

/* One line that calls a library can hold most of a model, so a large site shows its parts. */
static void write_parts(FILE *out, const json_t *holder, int64_t total) {
    const json_t *parts = json_object_get(holder, "parts");
    if (4 * th_get_number(holder, "bytes") < total || json_array_size(parts) < 2)
        return;
    for (size_t i = 0; i < th_min(json_array_size(parts), PARTS_SHOWN); i++) {
        fprintf(out, "%33s%s at ", "", SIZE_AT(json_array_get(parts, i), "bytes"));
        end_line_with(out, th_get_text(json_array_get(parts, i), "site"));
    }
}

static void write_holders(FILE *out, const char *title, const json_t *list, const char *key,
                          size_t rows) {
    if (!json_array_size(list))
        return;
    int64_t total = sum_from(list, 0, "bytes");
    fprintf(out, "\n%s, by %s\n%12s %7s %8s\n", title, key, "Requested", "Share", "Blocks");
    for (size_t i = 0; i < th_min(json_array_size(list), rows); i++) {
        const json_t *holder = json_array_get(list, i);
        write_amounts(out, th_get_number(holder, "bytes"), total, th_get_number(holder, "blocks"));
        end_line_with(out, *th_get_text(holder, key) ? th_get_text(holder, key) : "(none)");
        write_parts(out, holder, total);
    }
    if (json_array_size(list) > rows)
        write_amounts(out, sum_from(list, rows, "bytes"), total, sum_from(list, rows, "blocks"));
    write_more(out, list, rows);
}

static void write_split(FILE *out, const char *when, const json_t *split) {
    if (json_is_object(split))
        fprintf(out, "%-20s%12s%12s%12s%12s%12s\n", when, SIZE_AT(split, "committed_bytes"),
                SIZE_AT(split, "live_bytes"), SIZE_AT(split, "rounding_bytes"),
                SIZE_AT(split, "pending_bytes"), SIZE_AT(split, "cached_bytes"));
}

static void write_moment(FILE *out, const char *title, const json_t *moment, size_t rows) {
    write_holders(out, title, json_object_get(moment, "sites"), "site", rows);
    write_holders(out, title, json_object_get(moment, "tags"), "tag", rows);
}

static void write_callers(FILE *out, const json_t *frames, int indent) {
    for (size_t i = 0; i < th_min(json_array_size(frames), CALLERS_SHOWN); i++) {
        const json_t *frame = json_array_get(frames, i);
        fprintf(out, "%*s%s ", indent, "", i ? "from" : "  at");
        write_name(out, th_get_text(frame, "file"));
        if (th_get_number(frame, "line"))
            fprintf(out, ":%" PRId64, th_get_number(frame, "line"));
        fputs(" in ", out);
        end_line_with(out, th_message_of("%.120s", th_get_text(frame, "function")).text);
    }
}

static void write_growth(FILE *out, const char *title, const json_t *list, size_t rows) {
    if (json_array_size(list))
        fprintf(out, "\n%s\n%12s %8s %12s\n", title, "Per step", "Blocks", "Live");
    for (size_t i = 0; i < th_min(json_array_size(list), rows); i++) {
        const json_t *site = json_array_get(list, i);
        const char *pattern = th_get_text(site, "pattern");
        fprintf(out, "%12s %8.3g %12s  ", SIZE_AT(site, "bytes_per_step"),
                json_real_value(json_object_get(site, "blocks_per_step")),
                SIZE_AT(site, "live_bytes"));
        end_line_with(out, th_get_text(site, "site"));
        if (!*pattern)
            write_callers(out, json_object_get(site, "frames"), 38);
        else
            fprintf(out, "%38s%s step %" PRId64 "\n", "",
                    strcmp(pattern, "levelled") == 0
                        ? "levels off, as a bounded cache does, at"
                        : "is released in bulk, as reference cycles are, after",
                    th_get_number(site, "until_step"));
    }
    write_more(out, list, rows);
}

void th_write_report_text(FILE *out, const json_t *report, size_t rows) {
    const json_t *peak = json_object_get(report, "peak"), *oom = json_object_get(report, "oom");
    write_heading(out, report);
    if (json_is_object(json_object_get(peak, "split")))
        fprintf(out, "\n%-20s%12s%12s%12s%12s%12s\n", "", "Committed", "= live", "+ rounding",
                "+ pending", "+ cached");
    write_split(out, "At the failure", json_object_get(oom, "split"));
    write_split(out, "At peak requested", json_object_get(peak, "split"));
    write_split(out, "At peak committed", json_object_get(report, "split_at_peak_committed"));
    if (json_array_size(json_object_get(oom, "frames"))) {
        fputs("\nThe request that failed\n", out);
        write_callers(out, json_object_get(oom, "frames"), 2);
    }
    write_moment(out, "Live at the failure", oom, rows);
    if (!json_equal(json_object_get(oom, "sites"), json_object_get(peak, "sites")))
        write_moment(out, "Live at the peak", peak, rows);
    write_growth(out, "Leaks", json_object_get(report, "leaks"), rows);
}

void th_write_leaks_text(FILE *out, const json_t *leaks, size_t rows) {
    write_heading(out, leaks);
    write_growth(out, "Leaks", json_object_get(leaks, "leaks"), rows);
    write_growth(out, "Not leaks: growth that ends", json_object_get(leaks, "bounded"), rows);
    write_holders(out, "Live at the end, apart from leaks", json_object_get(leaks, "live_at_exit"),
                  "site", rows);
}

static th_message signed_size(int64_t bytes) {
    return th_message_of("%s%s", bytes < 0 ? "-" : bytes ? "+" : "", TH_SIZE(llabs(bytes)));
}

static void write_differences(FILE *out, const json_t *list, const char *a, const char *b,
                              size_t rows) {
    if (json_array_size(list))
        fprintf(out, "%12s %12s %12s %8s\n", "Change", a, b, "Blocks");
    for (size_t i = 0; i < th_min(json_array_size(list), rows); i++) {
        const json_t *site = json_array_get(list, i);
        fprintf(out, "%12s %12s %12s %+8" PRId64 "  ",
                signed_size(th_get_number(site, "change_bytes")).text, SIZE_AT(site, "a_bytes"),
                SIZE_AT(site, "b_bytes"),
                th_get_number(site, "b_blocks") - th_get_number(site, "a_blocks"));
        end_line_with(out, th_get_text(site, "site"));
    }
    write_more(out, list, rows);
}

static void write_side(FILE *out, const char *name, const json_t *side) {
    fprintf(out, "%s: %s requested", name, SIZE_AT(side, "requested_bytes"));
    if (json_is_integer(json_object_get(side, "committed_bytes")))
        fprintf(out, " and %s committed", SIZE_AT(side, "committed_bytes"));
    fprintf(out, " at %s of ", th_get_text(side, "moment"));
    end_line_with(out, th_get_text(side, "file"));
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
    write_differences(out, sites, "A", "B", rows);
}

void th_write_ranks_text(FILE *out, const json_t *ranks, size_t rows) {
    const json_t *files = json_object_get(ranks, "files"), *odd = json_object_get(ranks, "odd_one");
    write_summary(out, ranks);
    fprintf(out, "\n%15s %15s %6s %13s %5s\n", "Peak requested", "Peak committed", "Steps",
            "Leak per step", "OOM");
    for (size_t i = 0; i < json_array_size(files); i++) {
        const json_t *file = json_array_get(files, i);
        bool knows_leaks = strcmp(th_get_text(file, "leak_verdict"), "unknown") != 0;
        fprintf(out, "%15s %15s %6" PRId64 " %13s %5" PRId64 " %c ",
                SIZE_AT(file, "peak_requested_bytes"),
                json_is_integer(json_object_get(file, "peak_committed_bytes"))
                    ? SIZE_AT(file, "peak_committed_bytes")
                    : "-",
                th_get_number(file, "steps"),
                knows_leaks ? TH_SIZE(sum_from(json_object_get(file, "leaks"), 0, "bytes_per_step"))
                            : "-",
                th_get_number(json_object_get(file, "oom"), "count"),
                json_is_object(odd) && th_get_number(odd, "index") == (int64_t)i ? '*' : ' ');
        write_file_name(out, file);
        fputc('\n', out);
    }
    if (!json_is_object(odd))
        return;
    fputc('\n', out);
    write_heading(out, json_array_get(files, (size_t)th_get_number(odd, "index")));
    if (json_array_size(json_object_get(odd, "sites"))) {
        fputs("\nIts peak against that of ", out);
        end_line_with(out, th_get_text(odd, "compared_with"));
    }
    write_differences(out, json_object_get(odd, "sites"), "Typical", "Odd one", rows);
}
