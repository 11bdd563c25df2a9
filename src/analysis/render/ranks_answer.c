#include "analysis/render/ranks_answer.h"

#include "analysis/render/diff_answer.h"
#include "analysis/render/leaks_answer.h"
#include "analysis/render/message_answer.h"
#include "analysis/render/report_answer.h"

#include <inttypes.h>

static const struct {
    const char *name, *one, *many;
} ROLES[TH_ROLE_COUNT] = {
    [TH_ROLE_RANK] = {"rank", "rank", "ranks"},
    [TH_ROLE_LAUNCHER] = {"launcher", "launcher", "launchers"},
    [TH_ROLE_LOADER] = {"loader", "data loader", "data loaders"},
    [TH_ROLE_HELPER] = {"helper", "loader or other child of a rank",
                        "loaders or other children of ranks"},
    [TH_ROLE_IDLE] = {"idle", "process that recorded nothing", "processes that recorded nothing"},
    [TH_ROLE_DUPLICATE] = {"duplicate", "table that repeats another's totals",
                           "tables that repeat others' totals"},
    [TH_ROLE_LOG] = {"log", "log with an out-of-memory message",
                     "logs with an out-of-memory message"},
    [TH_ROLE_TEXT] = {"text", "file with neither a trace nor a message",
                      "files with neither a trace nor a message"},
};

json_t *th_member_report_json(th_member *member) {
    return th_report_json(&member->report, member->path);
}

json_t *th_member_leaks_json(th_member *member) {
    json_t *document = th_leaks_json(&member->report, member->path);
    th_say_limits(json_object_get(document, "summary"), &member->trace);
    return document;
}

static th_message name_of(const th_member *member) {
    if (member->role != TH_ROLE_RANK)
        return th_message_of("%.200s (a %s)", member->path, ROLES[member->role].name);
    if (member->trace.rank_plus_one)
        return th_message_of("%.200s (rank %" PRIu64 ")", member->path,
                             member->trace.rank_plus_one - 1);
    return th_message_of("%.200s", member->path);
}

/* Whether an earlier file of the same rank has the finding. */
static bool repeats_finding(const th_job_files *job, size_t index, bool (*has)(const th_member *)) {
    for (size_t i = 0; i < index; i++)
        if (th_are_of_one_rank(job, job->compared.items[i], job->compared.items[index]) &&
            has(job->compared.items[i]))
            return true;
    return false;
}

static size_t count_outdone(const th_job_files *job) {
    size_t count = 0;
    for (size_t i = 0; i < job->count; i++)
        count += job->members[i].is_outdone;
    return count;
}

/* Says which ranks have a finding, and then which other processes. Returns how many do. */
static size_t say_finding(json_t *lines, const th_job_files *job, bool (*has)(const th_member *),
                          const char *one, const char *many) {
    struct group {
        size_t size, count;
        const th_member *first;
    } ranks = {0}, others = {0};
    for (size_t i = 0; i < job->compared.count; i++) {
        const th_member *m = job->compared.items[i];
        struct group *group = m->role == TH_ROLE_RANK ? &ranks : &others;
        group->size += !m->is_outdone;
        if (has(m) && !repeats_finding(job, i, has) && !group->count++)
            group->first = m;
    }
    if (ranks.count == 1)
        TH_SAY(lines, "%s %s%s.", name_of(ranks.first).text,
               ranks.size > 1 ? "is the odd one: it " : "", one);
    else if (ranks.count)
        TH_SAY(lines, "%zu of the %zu ranks %s, among them %s.", ranks.count, ranks.size, many,
               name_of(ranks.first).text);
    if (others.count == 1)
        TH_SAY(lines, "%s %s%s.", name_of(others.first).text,
               !ranks.count && job->compared.count > 1 ? "is the odd one: it " : "", one);
    else if (others.count)
        TH_SAY(lines, "%zu processes that are not ranks %s, among them %s.", others.count, many,
               name_of(others.first).text);
    return ranks.count + others.count;
}

static void say_roles(json_t *lines, const th_job_files *job) {
    size_t counts[TH_ROLE_COUNT] = {0};
    th_message listed = {""};
    for (size_t i = 0; i < job->count; i++)
        counts[job->members[i].role] += !job->members[i].is_outdone;
    for (th_role role = 0; role < TH_ROLE_COUNT; role++)
        if (counts[role])
            listed =
                th_message_of("%s%s%zu %s", listed.text, *listed.text ? ", " : "", counts[role],
                              counts[role] == 1 ? ROLES[role].one : ROLES[role].many);
    if (counts[TH_ROLE_RANK] < job->count)
        TH_SAY(lines, "The %zu files are inferred to be %s.", job->count, listed.text);
    if (count_outdone(job))
        TH_SAY(lines, "A rank with several files, such as a profiler's cycles, goes by its worst.");
}

static json_t *others_json(const th_job_files *job) {
    json_t *others = json_array();
    size_t next = 0;
    for (const th_member *m = job->members; m < job->members + job->count; m++) {
        if (next < job->compared.count && job->compared.items[next] == m) {
            next++;
            continue;
        }
        json_array_append_new(
            others,
            json_pack("{so ss so so}", "file", th_json_text(m->path), "role", ROLES[m->role].name,
                      "rank", th_json_rank(&m->trace), "peak_requested_bytes",
                      th_json_quantity(m->has_report ? (int64_t)m->trace.peak_requested_bytes
                                                     : TALLY_UNSET)));
    }
    return others;
}

static json_t *files_json(const th_job_files *job, json_t *(*answer)(th_member *)) {
    json_t *files = json_array();
    for (size_t i = 0; i < job->compared.count; i++) {
        json_t *file = answer(job->compared.items[i]);
        json_object_set_new(file, "role", json_string(ROLES[job->compared.items[i]->role].name));
        json_array_append_new(files, file);
    }
    return files;
}

static json_t *ranks_verdict(const th_job_files *job, const json_t *reports, th_odd_one odd) {
    const json_t *outlier = json_array_get(reports, odd.odd),
                 *typical = json_array_get(reports, odd.typical);
    th_message name = name_of(job->compared.items[odd.odd]);
    const char *key =
        odd.reason == TH_ODD_COMMITTED ? "peak_committed_bytes" : "peak_requested_bytes";
    json_t *lines = json_array();
    size_t findings =
        say_finding(lines, job, th_member_has_failed, "ran out of memory", "ran out of memory");
    if (job->log.count)
        TH_SAY(lines, "%.200s has an out-of-memory message.", job->log.items[0].path);
    findings += say_finding(lines, job, th_member_leaks, "leaks", "leak");
    if (!findings && !odd.reason && job->compared.count > 1)
        TH_SAY(lines, "None of the %zu %s stands out. The highest peak is %s, in %s.",
               job->compared.count - count_outdone(job), count_outdone(job) ? "ranks" : "files",
               TH_SIZE_AT(outlier, key), name.text);
    else if (odd.reason >= TH_ODD_REQUESTED)
        TH_SAY(lines, "%s is the odd one: its peak %s is %s, against %s in %.200s.", name.text,
               odd.reason == TH_ODD_COMMITTED ? "committed" : "requested", TH_SIZE_AT(outlier, key),
               TH_SIZE_AT(typical, key), th_get_text(typical, "file"));
    say_roles(lines, job);
    return lines;
}

static json_t *odd_one_json(th_member *const *ranks, th_odd_one odd) {
    static const char *const reasons[] = {[TH_ODD_OOM] = "oom",
                                          [TH_ODD_LEAK] = "leak",
                                          [TH_ODD_REQUESTED] = "peak_requested",
                                          [TH_ODD_COMMITTED] = "peak_committed"};
    if (!odd.reason)
        return json_null();
    th_report *typical = &ranks[odd.typical]->report, *outlier = &ranks[odd.odd]->report;
    th_comparison comparison = th_compare((th_side){&typical->peak, &typical->sites},
                                          (th_side){&outlier->peak, &outlier->sites});
    json_t *json = json_pack("{so sI ss so so}", "file", th_json_text(ranks[odd.odd]->path),
                             "index", (json_int_t)odd.odd, "reason", reasons[odd.reason],
                             "compared_with", th_json_text(ranks[odd.typical]->path), "sites",
                             th_differences_json(&comparison));
    th_comparison_release(&comparison);
    return json;
}

json_t *th_ranks_json(const th_job_files *job, th_odd_one odd) {
    json_t *files = files_json(job, th_member_report_json);
    uint64_t highest = 0;
    bool has_failure = false;
    for (size_t i = 0; i < job->compared.count; i++) {
        highest = th_max(highest, job->compared.items[i]->trace.peak_requested_bytes);
        has_failure |= th_member_has_failed(job->compared.items[i]);
    }
    return json_pack("{sI so so so so so}", "peak_requested_bytes", (json_int_t)highest, "odd_one",
                     odd_one_json(job->compared.items, odd), "summary",
                     ranks_verdict(job, files, odd), "files", files, "others", others_json(job),
                     "log", job->log.count ? th_log_json(&job->log, has_failure) : json_null());
}

static bool has_verdict(const json_t *file, const char *verdict) {
    return strcmp(th_get_text(file, "leak_verdict"), verdict) == 0;
}

static th_message leak_per_step(const json_t *file) {
    int64_t bytes = th_sum_from(json_object_get(file, "leaks"), 0, "bytes_per_step");
    return th_message_of("%s", has_verdict(file, "unknown") ? "-" : TH_SIZE(bytes));
}

static bool leaks(const json_t *file) {
    return json_array_size(json_object_get(file, "leaks")) > 0;
}

static bool has_failed(const json_t *file) {
    return json_is_object(json_object_get(file, "oom"));
}

static const json_t *first_that(bool (*has)(const json_t *), const json_t *files) {
    for (size_t i = 0; i < json_array_size(files); i++)
        if (has(json_array_get(files, i)))
            return json_array_get(files, i);
    return NULL;
}

static void write_others(FILE *out, const json_t *ranks, size_t rows) {
    const json_t *others = json_object_get(ranks, "others");
    if (json_array_size(others))
        fprintf(out, "\nNot compared\n%15s  Role\n", "Peak requested");
    for (size_t i = 0; i < th_min(json_array_size(others), rows); i++) {
        const json_t *other = json_array_get(others, i);
        bool has_peak = th_has_number(other, "peak_requested_bytes");
        fprintf(out, "%15s  %-10s", has_peak ? TH_SIZE_AT(other, "peak_requested_bytes") : "-",
                th_get_text(other, "role"));
        th_write_file_name(out, other);
        fputc('\n', out);
    }
    th_write_more(out, others, rows);
}

static void end_row(FILE *out, const json_t *file) {
    th_write_file_name(out, file);
    if (strcmp(th_get_text(file, "role"), ROLES[TH_ROLE_RANK].name) != 0)
        fprintf(out, ", a %s", th_get_text(file, "role"));
    fputc('\n', out);
}

static void write_table(FILE *out, const json_t *files, const json_t *odd_file) {
    fprintf(out, "\n%15s %15s %6s %13s %5s\n", "Peak requested", "Peak committed", "Steps",
            "Leak per step", "OOM");
    for (size_t i = 0; i < json_array_size(files); i++) {
        const json_t *file = json_array_get(files, i);
        fprintf(out, "%15s %15s %6" PRId64 " %13s %5" PRId64 " %c ",
                TH_SIZE_AT(file, "peak_requested_bytes"),
                th_has_number(file, "peak_committed_bytes")
                    ? TH_SIZE_AT(file, "peak_committed_bytes")
                    : "-",
                th_get_number(file, "steps"), leak_per_step(file).text,
                th_get_number(json_object_get(file, "oom"), "count"), file == odd_file ? '*' : ' ');
        end_row(out, file);
    }
}

void th_write_ranks_text(FILE *out, const json_t *ranks, size_t rows) {
    const json_t *files = json_object_get(ranks, "files"), *odd = json_object_get(ranks, "odd_one");
    const json_t *log = json_object_get(ranks, "log"), *sites = json_object_get(odd, "sites");
    const json_t *shown =
        json_is_object(odd) ? json_array_get(files, (size_t)th_get_number(odd, "index")) : NULL;
    th_write_summary(out, ranks);
    if (json_array_size(files) > 1)
        write_table(out, files, shown);
    write_others(out, ranks, rows);
    if (json_is_object(log)) {
        fputc('\n', out);
        th_write_log_text(out, log, rows);
    }
    shown = shown ? shown : first_that(has_failed, files);
    shown = shown ? shown : first_that(leaks, files);
    if (json_array_size(files) == 1) {
        fputc('\n', out);
        th_write_report_text(out, json_array_get(files, 0), rows);
    } else if (shown) {
        fputc('\n', out);
        th_write_heading(out, shown);
    }
    if (json_array_size(sites)) {
        fputs("\nIts peak against that of ", out);
        th_end_line_with(out, th_get_text(odd, "compared_with"));
    }
    th_write_differences(out, sites, "Typical", "Odd one", rows);
}

json_t *th_ranks_leaks_json(const th_job_files *job) {
    json_t *files = files_json(job, th_member_leaks_json), *lines = json_array();
    size_t leaking = say_finding(lines, job, th_member_leaks, "leaks", "leak"), unknown = 0;
    for (size_t i = 0; i < json_array_size(files); i++)
        unknown += has_verdict(json_array_get(files, i), "unknown");
    if (unknown)
        TH_SAY(lines, "For %zu of %zu %s, the trace cannot tell whether it leaks.", unknown,
               job->compared.count, count_outdone(job) ? "files" : "ranks");
    else if (!leaking)
        TH_SAY(lines, "No rank leaks.");
    say_roles(lines, job);
    return json_pack("{ss so so so}", "leak_verdict",
                     leaking   ? "leak"
                     : unknown ? "unknown"
                               : "clean",
                     "summary", lines, "files", files, "others", others_json(job));
}

static bool cannot_tell(const json_t *file) {
    return has_verdict(file, "unknown");
}

void th_write_ranks_leaks_text(FILE *out, const json_t *ranks, size_t rows) {
    const json_t *files = json_object_get(ranks, "files"), *shown = first_that(leaks, files);
    th_write_summary(out, ranks);
    fprintf(out, "\n%15s %6s\n", "Leak per step", "Steps");
    for (size_t i = 0; i < json_array_size(files); i++) {
        const json_t *file = json_array_get(files, i);
        fprintf(out, "%15s %6" PRId64 "  ", leak_per_step(file).text, th_get_number(file, "steps"));
        end_row(out, file);
    }
    write_others(out, ranks, rows);
    shown = shown ? shown : first_that(cannot_tell, files);
    if (shown) {
        fputc('\n', out);
        th_write_leaks_text(out, shown, rows);
    }
}
