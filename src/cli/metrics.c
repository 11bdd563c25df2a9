/* tallyheap metrics: the process list in Prometheus's text format. */
#include "cli/arguments.h"
#include "cli/atomic_file.h"
#include "cli/commands.h"
#include "cli/json_output.h"
#include "cli/output.h"
#include "cli/process_list.h"
#include "ledger/board_sums.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

typedef struct family {
    const char *name; /* after "tallyheap_"; also the key in a device's JSON */
    const char *help;
    bool is_by_term;
} family;

static const family families[] = {
    {"live_bytes", "Bytes of the live blocks in what a process has committed.", false},
    {"committed_bytes", "Physical bytes that a process holds from a device's driver.", false},
    {"footprint_bytes", "Committed bytes and declared external memory.", false},
    {"peak_committed_bytes", "The most committed bytes since the start or the last reset.", false},
    {"peak_footprint_bytes", "The largest footprint since the start or the last reset.", false},
    {"term_bytes", "One named part of the footprint.", true},
};

static void write_label(FILE *out, const char *label, const json_t *object, const char *key) {
    fprintf(out, ",%s=\"", label);
    th_plain_text value = th_plain_text_at(object, key);
    for (const char *at = value.text; *at; at++)
        fprintf(out, *at == '"' || *at == '\\' ? "\\%c" : "%c", *at);
    fputc('"', out);
}

/* Samples with the same labels are added up, since one duplicate would spoil a whole scrape.
 * Containers that share a board can have the same pids. `term` may be NULL. */
static bool add_sample(json_t *samples, const json_t *process, const json_t *device,
                       const json_t *term, int64_t value) {
    char *labels = NULL;
    size_t size = 0;
    FILE *out = open_memstream(&labels, &size);
    if (!out)
        return false;
    fprintf(out, "pid=\"%" PRId64 "\",worker_id=\"%" PRId64 "\"", th_get_number(process, "pid"),
            th_get_number(process, "worker_id"));
    write_label(out, "process", process, "name");
    write_label(out, "device", device, "device");
    write_label(out, "identity", device, "identity");
    if (term) {
        write_label(out, "kind", term, "kind");
        write_label(out, "term", term, "name");
    }
    bool is_added =
        fclose(out) == 0 &&
        json_object_set_new(samples, labels,
                            json_integer(th_add_bytes(th_get_number(samples, labels), value))) == 0;
    free(labels);
    return is_added;
}

static bool add_device(json_t *samples, const family *kind, const json_t *process,
                       const json_t *device) {
    if (!kind->is_by_term)
        return !th_has_number(device, kind->name) ||
               add_sample(samples, process, device, NULL, th_get_number(device, kind->name));
    size_t index;
    const json_t *term;
    json_array_foreach(json_object_get(device, "terms"), index, term) {
        if (!add_sample(samples, process, device, term, th_get_number(term, "bytes")))
            return false;
    }
    return true;
}

static void write_heading(FILE *out, const char *name, const char *help) {
    fprintf(out, "# HELP tallyheap_%s %s\n# TYPE tallyheap_%s gauge\n", name, help, name);
}

/* The rank has a gauge of its own, since a new label would start every other series afresh. */
static bool write_ranks(FILE *out, const json_t *processes) {
    write_heading(out, "process_rank", "Always 1. The label is the rank that a launcher gave.");
    json_t *written = json_object();
    bool is_whole = true;
    size_t index;
    const json_t *process;
    json_array_foreach(processes, index, process) {
        char labels[96];
        snprintf(labels, sizeof labels,
                 "pid=\"%" PRId64 "\",worker_id=\"%" PRId64 "\",rank=\"%" PRId64 "\"",
                 th_get_number(process, "pid"), th_get_number(process, "worker_id"),
                 th_get_number(process, "rank"));
        if (th_has_number(process, "rank") && !json_object_get(written, labels)) {
            is_whole &= json_object_set_new(written, labels, json_true()) == 0;
            fprintf(out, "tallyheap_process_rank{%s} 1\n", labels);
        }
    }
    json_decref(written);
    return is_whole;
}

static bool write_family(FILE *out, const family *kind, const json_t *processes) {
    json_t *samples = json_object();
    bool is_whole = true;
    size_t process_index, device_index;
    const json_t *process, *device, *value;
    json_array_foreach(processes, process_index, process) {
        json_array_foreach(json_object_get(process, "devices"), device_index, device) {
            is_whole &= add_device(samples, kind, process, device);
        }
    }
    write_heading(out, kind->name, kind->help);
    const char *labels;
    json_object_foreach(samples, labels, value) {
        fprintf(out, "tallyheap_%s{%s} %lld\n", kind->name, labels, json_integer_value(value));
    }
    json_decref(samples);
    return is_whole;
}

static bool write_metrics(FILE *out, const json_t *listing) {
    const json_t *processes = json_object_get(listing, "processes");
    write_heading(out, "processes", "Live processes of this user that use tallyheap.");
    fprintf(out, "tallyheap_processes %zu\n", json_array_size(processes));
    for (size_t i = 0; i < TH_COUNT(families); i++)
        if (!write_family(out, &families[i], processes))
            return false;
    return write_ranks(out, processes) && !ferror(out);
}

/* A collector must never see half a file. */
static int replace_file(const char *path, const json_t *listing) {
    struct stat facts;
    if (lstat(path, &facts) == 0 && !S_ISREG(facts.st_mode))
        return th_print_error("cannot replace %s: it is not a regular file", path);
    FILE *out = th_atomic_file_open(path);
    return out && th_atomic_file_close(out, path, write_metrics(out, listing)) ? TH_EXIT_DONE
                                                                               : TH_EXIT_BAD_INPUT;
}

int th_metrics_command(int argc, char **argv) {
    bool as_json = false;
    const char *path = NULL;
    const th_flag flags[] = {
        {"--output", "FILE", "Replace FILE in one step, for a textfile collector", .text = &path},
        {"--json", NULL, "Print the same figures as 'tallyheap ps --json'", .is_on = &as_json}};
    const th_syntax syntax = {.usage = "[--output FILE] [--json]",
                              .description =
                                  "Writes what this user's processes hold as Prometheus text.",
                              .example = "--output tallyheap.prom",
                              .flags = flags,
                              .flag_count = TH_COUNT(flags)};
    int status = TH_EXIT_DONE;
    if (!th_parse_flags_only(&syntax, argc, argv, &status))
        return status;

    json_t *listing = th_list_processes();
    if (!listing)
        return TH_EXIT_BAD_INPUT;
    if (path)
        status = replace_file(path, listing);
    else if (!as_json && !write_metrics(stdout, listing))
        status = th_print_error("cannot write the metrics: %s", strerror(errno));
    if (as_json && status == TH_EXIT_DONE && !th_print_json(json_incref(listing)))
        status = TH_EXIT_BAD_INPUT;
    json_decref(listing);
    return status;
}
