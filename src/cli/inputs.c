#include "cli/inputs.h"

#include "analysis/read/open.h"
#include "cli/atomic_file.h"
#include "cli/json_output.h"
#include "cli/output.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/stat.h>

th_flag th_device_flag(const char **device) {
    return (th_flag){"--device", "DEVICE",
                     "An index, or a name such as cuda:1 (default: one that\n"
                     "                      ran out of memory, or the busiest, GPUs first)",
                     .text = device};
}

th_flag th_json_flag(bool *json) {
    return (th_flag){"--json", NULL, "Print the result as JSON", .is_on = json};
}

th_flag th_top_flag(uint64_t *rows) {
    return (th_flag){"--top", "N", "Rows in each table of the text (default 10)", .count = rows,
                     .minimum = 1};
}

void th_print_warnings(const char *path, const th_trace *trace) {
    for (size_t i = 0; i < trace->warnings.count; i++)
        th_print_error("%s: warning: %s", path, trace->warnings.items[i].text);
}

bool th_holds_trace(const char *path) {
    th_trace trace;
    th_log log = {0};
    th_message error;
    th_opened opened = th_open_file(path, NULL, &trace, &log, &error);
    th_trace_release(&trace);
    free(log.items);
    return opened == TH_OPENED_TRACE || opened == TH_OPENED_IDLE;
}

static bool is_page(const char *path) {
    const char *ending = strrchr(path, '.');
    if (ending && (strcasecmp(ending, ".html") == 0 || strcasecmp(ending, ".htm") == 0))
        return true;
    char start[sizeof "<!DOCTYPE html>"] = "";
    FILE *file = fopen(path, "re");
    bool has_doctype =
        file && fgets(start, sizeof start, file) && strcmp(start, "<!DOCTYPE html>") == 0;
    if (file)
        fclose(file);
    return has_doctype;
}

/* With `--html rank*`, the shell makes the job's first file the page, which would replace it. */
bool th_check_page(const char *path, char *const *inputs) {
    struct stat facts;
    if (!th_check_output(path, inputs))
        return false;
    if (strcmp(path, "-") == 0 || stat(path, &facts) != 0 || !S_ISREG(facts.st_mode) ||
        !facts.st_size)
        return true;
    const char *obstacle = th_holds_trace(path) ? "a trace" : is_page(path) ? NULL : "not a page";
    if (obstacle)
        th_print_error("will not write %s: it is %s; --html takes the name of the page", path,
                       obstacle);
    return !obstacle;
}

bool th_open_input(const char *path, const char *device, th_trace *trace) {
    th_message error;
    if (!th_open_trace(path, device, trace, &error)) {
        th_print_error("%s: %s", path, error.text);
        return false;
    }
    th_print_warnings(path, trace);
    for (size_t i = 0; i < trace->limits.count; i++)
        th_print_error("%s: note: %s", path, trace->limits.items[i].text);
    return true;
}

bool th_print_answer(json_t *document, bool as_json, th_text_writer *write, size_t rows) {
    if (as_json)
        return th_print_json(document);
    write(stdout, document, rows);
    json_decref(document);
    return true;
}
