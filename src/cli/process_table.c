/* The process list for people: by device, then process, then term. Names come last on each line, so
 * that no name's width can shift a column. What holds nothing is left out. */
#include "base/size_text.h"
#include "cli/process_list.h"

#include <inttypes.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#define SIZE_AT(object, key)                                                                       \
    (th_has_number(object, key) ? TH_SIZE(th_get_number(object, key)) : "?")

typedef struct table {
    FILE *out;
    size_t columns;
    bool has_ranks, has_workers;
} table;

typedef struct row {
    const char *pid, *rank, *worker, *live, *committed, *footprint, *peak;
} row;

size_t th_terminal_columns(void) {
    struct winsize window = {0};
    (void)ioctl(STDOUT_FILENO, TIOCGWINSZ, &window);
    return window.ws_col > 0 ? window.ws_col : SIZE_MAX;
}

int th_length_that_fits(const char *line, size_t length, size_t columns) {
    size_t fitting = th_min(length, columns);
    while (fitting < length && fitting > 0 && (line[fitting] & 0xc0) == 0x80)
        fitting--;
    return (int)fitting;
}

static bool holds_memory(const json_t *object) {
    return th_get_number(object, "footprint_bytes") > 0;
}

/* Returns how many columns it took. */
static int write_figures(const table *self, row cells) {
    int used = fprintf(self->out, "%7s", cells.pid);
    if (self->has_ranks)
        used += fprintf(self->out, " %4s", cells.rank);
    if (self->has_workers)
        used += fprintf(self->out, " %7s", cells.worker);
    return used + fprintf(self->out, " %11s %11s %11s %11s  ", cells.live, cells.committed,
                          cells.footprint, cells.peak);
}

static void write_terms(const table *self, const json_t *device) {
    size_t index;
    const json_t *term;
    json_array_foreach(json_object_get(device, "terms"), index, term) {
        if (th_get_number(term, "bytes") == 0)
            continue;
        bool is_external = strcmp(TH_PLAIN(term, "kind"), "external") == 0;
        write_figures(self, (row){"", "", "", "", is_external ? "-" : SIZE_AT(term, "bytes"),
                                  SIZE_AT(term, "bytes"), ""});
        fputs("    ", self->out);
        if (!json_equal(json_object_get(term, "kind"), json_object_get(term, "name")))
            fprintf(self->out, "%s ", TH_PLAIN(term, "kind"));
        fprintf(self->out, "%s\n", TH_PLAIN(term, "name"));
    }
}

/* The folder of the program would fill the line, and says least. */
static const char *without_folder(const char *command) {
    const char *slash = command[0] == '/' ? memrchr(command, '/', strcspn(command, " ")) : NULL;
    return slash ? slash + 1 : command;
}

/* The name is shown where the command does not tell it, as for a forked data loader. */
static void write_label(const table *self, const json_t *process, const json_t *device, int used) {
    enum { LEAST_ROOM = 16 };
    const th_plain_text name = th_plain_text_at(process, "name");
    const bool has_command = json_is_string(json_object_get(process, "command"));
    const th_plain_text whole = has_command ? th_plain_text_at(process, "command") : name;
    const char *command = has_command ? without_folder(whole.text) : name.text;
    const char *found = strstr(command, name.text);
    const bool is_renamed = !found || (size_t)(found - command) > strcspn(command, " ");
    const bool has_alias =
        !json_equal(json_object_get(device, "device"), json_object_get(device, "identity"));
    char label[3 * sizeof name.text + 8];
    const size_t length =
        (size_t)snprintf(label, sizeof label, "%s%s%s%s%s%s", has_alias ? "[" : "",
                         has_alias ? TH_PLAIN(device, "device") : "", has_alias ? "] " : "",
                         is_renamed ? name.text : "", is_renamed ? ": " : "", command);
    const size_t room = th_max(self->columns - th_min(self->columns, (size_t)used), LEAST_ROOM);
    if (length <= room)
        fprintf(self->out, "%s\n", label);
    else
        fprintf(self->out, "%.*s...\n", th_length_that_fits(label, length, room - 3), label);
}

typedef struct number_text {
    char text[24];
} number_text;

static number_text number_text_at(const json_t *object, const char *key) {
    number_text result = {"-"};
    if (th_has_number(object, key))
        snprintf(result.text, sizeof result.text, "%" PRId64, th_get_number(object, key));
    return result;
}

#define NUMBER_AT(object, key) (number_text_at(object, key).text)

static void write_process(const table *self, const json_t *process, const json_t *device) {
    int used = write_figures(
        self, (row){NUMBER_AT(process, "pid"), NUMBER_AT(process, "rank"),
                    NUMBER_AT(process, "worker_id"), SIZE_AT(device, "live_bytes"),
                    SIZE_AT(device, "committed_bytes"), SIZE_AT(device, "footprint_bytes"),
                    SIZE_AT(device, "peak_footprint_bytes")});
    used += fprintf(self->out, "  ");
    write_label(self, process, device, used);
    write_terms(self, device);
}

static void write_device(const table *self, const json_t *sum, const json_t *processes) {
    write_figures(self,
                  (row){"", "", "", SIZE_AT(sum, "live_bytes"), SIZE_AT(sum, "committed_bytes"),
                        SIZE_AT(sum, "footprint_bytes"), ""});
    fprintf(self->out, "%s\n", TH_PLAIN(sum, "identity"));
    size_t process_index, device_index;
    const json_t *process, *device;
    json_array_foreach(processes, process_index, process) {
        json_array_foreach(json_object_get(process, "devices"), device_index, device) {
            if (holds_memory(device) &&
                json_equal(json_object_get(device, "identity"), json_object_get(sum, "identity")))
                write_process(self, process, device);
        }
    }
}

void th_write_process_table(FILE *out, const json_t *listing, size_t columns) {
    table self = {.out = out, .columns = columns};
    const json_t *processes = json_object_get(listing, "processes"), *item;
    size_t index, count = 0;
    json_array_foreach(processes, index, item) {
        if (!holds_memory(item))
            continue;
        count++;
        self.has_ranks |= th_has_number(item, "rank");
        self.has_workers |= th_get_number(item, "worker_id") != th_get_number(item, "pid");
    }
    const size_t idle = json_array_size(processes) - count;
    if (count == 0) {
        fprintf(out, "No process of this user %s tallyheap.\n",
                idle > 0 ? "holds memory in" : "is using");
        return;
    }
    fprintf(out, "%zu %s, with a footprint of %s", count, count == 1 ? "process" : "processes",
            SIZE_AT(listing, "total_footprint_bytes"));
    if (idle > 0)
        fprintf(out, ", and %zu with none", idle);
    fputs("\n\n", out);
    write_figures(&self, (row){"PID", "RANK", "WORKER", "LIVE", "COMMITTED", "FOOTPRINT", "PEAK"});
    fputs("DEVICE, COMMAND\n", out);
    json_array_foreach(json_object_get(listing, "devices"), index, item) {
        if (holds_memory(item))
            write_device(&self, item, processes);
    }
}
