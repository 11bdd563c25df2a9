/* The census for people: by device, then process, then term. Names come last on each line, so
 * that no name's width can shift a column. */
#include "base/size_text.h"
#include "cli/census.h"

#include <string.h>

#define FIGURES "%8s %8s %11s %11s %11s  "
#define SIZE_AT(object, key) TH_SIZE(th_number_at(object, key))

static void write_terms(FILE *out, const json_t *device) {
    size_t index;
    const json_t *term;
    json_array_foreach(json_object_get(device, "terms"), index, term) {
        if (th_number_at(term, "bytes") == 0)
            continue;
        bool is_external = strcmp(TH_PLAIN(term, "kind"), "external") == 0;
        fprintf(out, FIGURES "    ", "", "", is_external ? "-" : SIZE_AT(term, "bytes"),
                SIZE_AT(term, "bytes"), "");
        if (!json_equal(json_object_get(term, "kind"), json_object_get(term, "name")))
            fprintf(out, "%s ", TH_PLAIN(term, "kind"));
        fprintf(out, "%s\n", TH_PLAIN(term, "name"));
    }
}

/* `device` is NULL for a process that has none open. */
static void write_process(FILE *out, const json_t *process, const json_t *device) {
    fprintf(out, "%8lld %8lld %11s %11s %11s    %s", th_number_at(process, "pid"),
            th_number_at(process, "worker_id"), SIZE_AT(device, "committed_bytes"),
            SIZE_AT(device, "footprint_bytes"), SIZE_AT(device, "peak_footprint_bytes"),
            TH_PLAIN(process, "name"));
    if (device &&
        !json_equal(json_object_get(device, "device"), json_object_get(device, "identity")))
        fprintf(out, ", as %s", TH_PLAIN(device, "device"));
    fputc('\n', out);
    write_terms(out, device);
}

static void write_device(FILE *out, const json_t *sum, const json_t *processes) {
    fprintf(out, FIGURES "%s\n", "", "", SIZE_AT(sum, "committed_bytes"),
            SIZE_AT(sum, "footprint_bytes"), "", TH_PLAIN(sum, "identity"));
    size_t process_index, device_index;
    const json_t *process, *device;
    json_array_foreach(processes, process_index, process) {
        json_array_foreach(json_object_get(process, "devices"), device_index, device) {
            if (json_equal(json_object_get(device, "identity"), json_object_get(sum, "identity")))
                write_process(out, process, device);
        }
    }
}

static void write_processes_without_device(FILE *out, const json_t *processes) {
    size_t index, written = 0;
    const json_t *process;
    json_array_foreach(processes, index, process) {
        if (json_array_size(json_object_get(process, "devices")) > 0)
            continue;
        if (written++ == 0)
            fprintf(out, FIGURES "(no device open)\n", "", "", "", "", "");
        write_process(out, process, NULL);
    }
}

void th_write_census_table(FILE *out, const json_t *census) {
    const json_t *processes = json_object_get(census, "processes");
    size_t count = json_array_size(processes);
    if (count == 0) {
        fputs("No process of this user is using tallyheap.\n", out);
        return;
    }
    fprintf(out, "%zu %s, with a footprint of %s\n\n", count, count == 1 ? "process" : "processes",
            SIZE_AT(census, "total_footprint_bytes"));
    fprintf(out, FIGURES "DEVICE, PROCESS, TERM\n", "PID", "WORKER", "COMMITTED", "FOOTPRINT",
            "PEAK");
    size_t index;
    const json_t *sum;
    json_array_foreach(json_object_get(census, "devices"), index, sum) {
        write_device(out, sum, processes);
    }
    write_processes_without_device(out, processes);
}
