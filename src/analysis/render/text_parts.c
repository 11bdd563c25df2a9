#include "analysis/render/text_parts.h"

#include "base/escape.h"

#include <inttypes.h>

th_message th_in_step(const json_t *moment) {
    int64_t step = th_get_number(moment, "step");
    return step ? th_message_of(" in step %" PRId64, step) : (th_message){""};
}

enum { PARTS_SHOWN = 3, CALLERS_SHOWN = 4 };

void th_end_line_with(FILE *out, const char *name) {
    th_write_escaped(out, name);
    fputc('\n', out);
}

void th_say_limits(json_t *lines, const th_trace *trace) {
    for (size_t i = 0; i < trace->limits.count; i++)
        TH_SAY(lines, "%s", trace->limits.items[i].text);
}

void th_write_summary(FILE *out, const json_t *document) {
    const json_t *lines = json_object_get(document, "summary");
    for (size_t i = 0; i < json_array_size(lines); i++)
        th_end_line_with(out, json_string_value(json_array_get(lines, i)));
}

void th_write_file_name(FILE *out, const json_t *document) {
    th_write_escaped(out, th_get_text(document, "file"));
    if (th_has_number(document, "rank"))
        fprintf(out, " (rank %" PRId64 ")", th_get_number(document, "rank"));
}

void th_write_heading(FILE *out, const json_t *document) {
    uint64_t events = (uint64_t)th_get_number(document, "events"),
             steps = (uint64_t)th_get_number(document, "steps");
    th_write_file_name(out, document);
    fprintf(out, ": %s, %" PRIu64 " event%s", th_get_text(document, "description"), events,
            th_plural(events));
    if (steps)
        fprintf(out, ", %" PRIu64 "%s step%s", steps,
                th_get_flag(document, "steps_inferred") ? " inferred" : "", th_plural(steps));
    if (th_get_number(document, "devices") > 1)
        fprintf(out, "\nThe file has %" PRId64 " devices; --device chooses another.",
                th_get_number(document, "devices"));
    fputs("\n\n", out);
    th_write_summary(out, document);
}

int64_t th_sum_from(const json_t *list, size_t first, const char *key) {
    int64_t sum = 0;
    for (size_t i = first; i < json_array_size(list); i++)
        sum += th_get_number(json_array_get(list, i), key);
    return sum;
}

void th_write_more(FILE *out, const json_t *list, size_t rows) {
    if (json_array_size(list) > rows)
        fprintf(out, "(%zu more; see --top)\n", json_array_size(list) - rows);
}

static void write_amounts(FILE *out, int64_t bytes, int64_t total, int64_t blocks) {
    fprintf(out, "%12s %6.1f%% %8" PRId64 "  ", TH_SIZE(bytes), th_percent(bytes, total), blocks);
}

/* One line that calls a library can hold most of a model, so a large site shows its parts. */
static void write_parts(FILE *out, const json_t *holder, int64_t total) {
    const json_t *parts = json_object_get(holder, "parts");
    if (4 * th_get_number(holder, "bytes") < total || json_array_size(parts) < 2)
        return;
    for (size_t i = 0; i < th_min(json_array_size(parts), PARTS_SHOWN); i++) {
        fprintf(out, "%33s%s at ", "", TH_SIZE_AT(json_array_get(parts, i), "bytes"));
        th_end_line_with(out, th_get_text(json_array_get(parts, i), "site"));
    }
}

void th_write_holders(FILE *out, const char *title, const json_t *list, const char *key,
                      size_t rows) {
    if (!json_array_size(list))
        return;
    int64_t total = th_sum_from(list, 0, "bytes");
    fprintf(out, "\n%s, by %s\n%12s %7s %8s\n", title, key, "Requested", "Share", "Blocks");
    for (size_t i = 0; i < th_min(json_array_size(list), rows); i++) {
        const json_t *holder = json_array_get(list, i);
        write_amounts(out, th_get_number(holder, "bytes"), total, th_get_number(holder, "blocks"));
        th_end_line_with(out, *th_get_text(holder, key) ? th_get_text(holder, key) : "(none)");
        write_parts(out, holder, total);
    }
    if (json_array_size(list) > rows)
        write_amounts(out, th_sum_from(list, rows, "bytes"), total,
                      th_sum_from(list, rows, "blocks"));
    th_write_more(out, list, rows);
}

void th_write_callers(FILE *out, const json_t *frames, int indent) {
    for (size_t i = 0; i < th_min(json_array_size(frames), CALLERS_SHOWN); i++) {
        const json_t *frame = json_array_get(frames, i);
        fprintf(out, "%*s%s ", indent, "", i ? "from" : "  at");
        th_write_escaped(out, th_get_text(frame, "file"));
        if (th_get_number(frame, "line"))
            fprintf(out, ":%" PRId64, th_get_number(frame, "line"));
        fputs(*th_get_text(frame, "file") ? " in " : "", out);
        th_end_line_with(out, th_message_of("%.120s", th_get_text(frame, "function")).text);
    }
}
