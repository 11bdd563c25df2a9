#include "analysis/render/ranks_answer.h"

#include "analysis/render/answers_json.h"
#include "analysis/render/answers_text.h"

#include <inttypes.h>

static json_t *ranks_verdict(const json_t *reports, th_odd_one odd) {
    const json_t *outlier = json_array_get(reports, odd.odd),
                 *typical = json_array_get(reports, odd.typical);
    const char *file = th_get_text(outlier, "file");
    const char *key =
        odd.reason == TH_ODD_COMMITTED ? "peak_committed_bytes" : "peak_requested_bytes";
    json_t *lines = json_array();
    if (!odd.reason)
        TH_SAY(lines, "None of the %zu files stands out. The highest peak is %s, in %.200s.",
               json_array_size(reports), TH_SIZE_AT(outlier, key), file);
    else if (odd.reason == TH_ODD_OOM || odd.reason == TH_ODD_LEAK)
        TH_SAY(lines, "%.200s is the odd one: it %s.", file,
               odd.reason == TH_ODD_OOM ? "ran out of memory" : "leaks");
    else
        TH_SAY(lines, "%.200s is the odd one: its peak %s is %s, against %s in %.200s.", file,
               odd.reason == TH_ODD_COMMITTED ? "committed" : "requested", TH_SIZE_AT(outlier, key),
               TH_SIZE_AT(typical, key), th_get_text(typical, "file"));
    return lines;
}

static json_t *odd_one_json(th_report *reports, char *const *paths, th_odd_one odd) {
    static const char *const reasons[] = {[TH_ODD_OOM] = "oom",
                                          [TH_ODD_LEAK] = "leak",
                                          [TH_ODD_REQUESTED] = "peak_requested",
                                          [TH_ODD_COMMITTED] = "peak_committed"};
    if (!odd.reason)
        return json_null();
    th_report *typical = &reports[odd.typical], *outlier = &reports[odd.odd];
    th_comparison comparison = th_compare((th_side){&typical->peak, &typical->sites},
                                          (th_side){&outlier->peak, &outlier->sites});
    json_t *json =
        json_pack("{so sI ss so so}", "file", th_json_text(paths[odd.odd]), "index",
                  (json_int_t)odd.odd, "reason", reasons[odd.reason], "compared_with",
                  th_json_text(paths[odd.typical]), "sites", th_differences_json(&comparison));
    th_comparison_release(&comparison);
    return json;
}

json_t *th_ranks_json(th_report *reports, char *const *paths, size_t count, th_odd_one odd) {
    json_t *files = json_array(), *json = json_object();
    uint64_t highest = 0;
    for (size_t i = 0; i < count; i++) {
        json_array_append_new(files, th_report_json(&reports[i], paths[i]));
        highest = th_max(highest, reports[i].trace->peak_requested_bytes);
    }
    th_put_count(json, "peak_requested_bytes", highest);
    json_object_set_new(json, "odd_one", odd_one_json(reports, paths, odd));
    json_object_set_new(json, "summary", ranks_verdict(files, odd));
    json_object_set_new(json, "files", files);
    return json;
}

void th_write_ranks_text(FILE *out, const json_t *ranks, size_t rows) {
    const json_t *files = json_object_get(ranks, "files"), *odd = json_object_get(ranks, "odd_one");
    th_write_summary(out, ranks);
    fprintf(out, "\n%15s %15s %6s %13s %5s\n", "Peak requested", "Peak committed", "Steps",
            "Leak per step", "OOM");
    for (size_t i = 0; i < json_array_size(files); i++) {
        const json_t *file = json_array_get(files, i);
        bool knows_leaks = strcmp(th_get_text(file, "leak_verdict"), "unknown") != 0;
        fprintf(out, "%15s %15s %6" PRId64 " %13s %5" PRId64 " %c ",
                TH_SIZE_AT(file, "peak_requested_bytes"),
                json_is_integer(json_object_get(file, "peak_committed_bytes"))
                    ? TH_SIZE_AT(file, "peak_committed_bytes")
                    : "-",
                th_get_number(file, "steps"),
                knows_leaks
                    ? TH_SIZE(th_sum_from(json_object_get(file, "leaks"), 0, "bytes_per_step"))
                    : "-",
                th_get_number(json_object_get(file, "oom"), "count"),
                json_is_object(odd) && th_get_number(odd, "index") == (int64_t)i ? '*' : ' ');
        th_write_file_name(out, file);
        fputc('\n', out);
    }
    if (!json_is_object(odd))
        return;
    fputc('\n', out);
    th_write_heading(out, json_array_get(files, (size_t)th_get_number(odd, "index")));
    if (json_array_size(json_object_get(odd, "sites"))) {
        fputs("\nIts peak against that of ", out);
        th_end_line_with(out, th_get_text(odd, "compared_with"));
    }
    th_write_differences(out, json_object_get(odd, "sites"), "Typical", "Odd one", rows);
}
