#include "analysis/read/open.h"

#include "analysis/read/content.h"
#include "analysis/read/json.h"
#include "analysis/read/lifetimes.h"
#include "analysis/read/log.h"
#include "analysis/read/memscope.h"
#include "analysis/read/npu_profiler.h"
#include "analysis/read/other_formats.h"
#include "analysis/read/pickle.h"
#include "analysis/read/profiler.h"
#include "analysis/read/recording.h"
#include "analysis/read/snapshot_trace.h"
#include "analysis/read/viewer_page.h"

#include <dirent.h>

#define MAGIC TH_SLICE(TH_FILE_MAGIC)

#define NOT_READ "not a trace, snapshot or out-of-memory message that tallyheap reads"

typedef bool value_parser(th_slice content, th_values *values, th_value *root, th_message *error);

static bool number_device(const char *device, uint64_t *number, th_message *error) {
    *number = device ? strtoull(device, NULL, 10) : TH_BUSIEST_DEVICE;
    return !device || (*device && strlen(device) <= 9 && !device[strspn(device, "0123456789")]) ||
           th_refuse(error, "its devices have numbers, so --device cannot be '%s'", device);
}

/* Gives up the content and the parsed values before the trace is built, to keep the peak low. */
static bool read_snapshot(value_parser *parse, th_content *content, const char *device,
                          th_trace *trace, th_message *error) {
    th_values values = {0};
    th_value root;
    th_snapshot snapshot = {0};
    uint64_t number = TH_PINNED_DEVICE;
    bool done = ((device && strcmp(device, TH_PINNED_NAME) == 0) ||
                 number_device(device, &number, error)) &&
                parse(th_content_slice(content), &values, &root, error) &&
                th_read_snapshot(root, content->count, number, &snapshot, error);
    th_values_release(&values);
    if (done) {
        TH_DISCARD(*content);
        th_trace_from_snapshot(&snapshot, trace);
    }
    th_snapshot_release(&snapshot);
    return done;
}

static bool is_table(th_slice start) {
    return th_is_memscope(start) || th_is_npu_table(start) || th_is_lifetimes(start);
}

static bool read_table(th_slice text, const char *device, th_trace *trace, th_message *error) {
    uint64_t number;
    if (th_is_npu_table(text))
        return th_read_npu_table(text, device, trace, error);
    if (device && strcmp(device, TH_MEMSCOPE_PINNED_NAME) == 0 && th_is_memscope(text))
        return th_read_memscope(text, TH_MEMSCOPE_PINNED_DEVICE, trace, error);
    if (!number_device(device, &number, error))
        return false;
    if (th_is_memscope(text))
        return th_read_memscope(text, number, trace, error);
    return device && number ? th_refuse(error, "a lifetimes file has only device 0")
                            : th_read_lifetimes(text, trace, error);
}

static bool read_whole_text(th_content *content, const char *device, th_trace *trace,
                            th_message *error) {
    th_slice text = th_content_slice(content);
    if (th_is_json(text) && th_is_chrome_trace(text))
        return th_read_profiler(text, device, trace, error);
    /* A title above a table may start with a bracket, and JSON may hold the columns' names. */
    if (th_is_json(text) && read_snapshot(th_parse_json, content, device, trace, error))
        return true;
    return is_table(text) && read_table(text, device, trace, error);
}

/* True for JSON that is plainly no trace, such as a job's settings or metrics. With one of these
 * keys it may be a damaged trace, which is an error. */
static bool is_other_json(th_slice text) {
    static const char *const keys[] = {"\"segments\"",    "\"device_traces\"", "\"total_size\"",
                                       "\"traceEvents\"", "\"schemaVersion\"", "\"ph\""};
    bool is_other = th_is_json(text) && !is_table(text);
    for (size_t i = 0; is_other && i < TH_COUNT(keys); i++)
        is_other = !th_slice_has(text, keys[i]);
    return is_other;
}

/* Whatever no reader of traces takes may still hold a message: a notebook, a page, or a log. */
static th_opened read_log(th_input *input, const char *path, th_log *log, th_message *error) {
    th_slice start = th_slice_trim(th_content_slice(th_input_content(input)));
    const char *kind = th_describe_text(start);
    bool may_be_a_log = !*error->text;
    bool is_no_trace = may_be_a_log || is_other_json(start);
    th_slice first_line = th_slice_trim(th_slice_take_line(&start));
    size_t known = log->count;
    if (kind && (may_be_a_log || th_slice_has(th_slice_of(error->text), "not a PyTorch")))
        th_refuse(error, NOT_READ ": it is %s", kind);
    else if (may_be_a_log)
        th_refuse(error,
                  NOT_READ ": it starts with '%s', has no out-of-memory message of PyTorch's, and "
                           "no header names lower, upper and size",
                  TH_EXCERPT(first_line));
    if (!th_read_log(input, path, log, error))
        return TH_OPENED_NOTHING;
    if (log->count == known)
        return is_no_trace ? TH_OPENED_QUIET_LOG : TH_OPENED_NOTHING;
    th_refuse(error, "it is a log with an out-of-memory message, which has totals for one moment "
                     "and no history; 'tallyheap report' says what it shows, and what to record");
    return TH_OPENED_MESSAGES;
}

static th_opened trace_if(bool is_read) {
    return is_read ? TH_OPENED_TRACE : TH_OPENED_NOTHING;
}

static th_opened read_text(th_input *input, const char *path, const char *device, th_trace *trace,
                           th_log *log, th_message *error) {
    th_content *content = th_input_content(input);
    th_slice start = th_slice_trim(th_content_slice(content));
    bool is_page = th_slice_starts(start, TH_SLICE("<")),
         is_read_whole = !start.size || th_is_json(start) || is_table(start);
    if (!is_page && !is_read_whole && !th_looks_like_text(start))
        return trace_if(th_refuse(
            error,
            NOT_READ ": it starts with '%s', and is binary, or UTF-16 without its byte-order mark",
            TH_EXCERPT(th_slice_take_line(&start))));
    if (((is_page || is_read_whole) && !th_input_read_all(input, error)) ||
        (is_page && !th_unwrap_page(content, error)))
        return TH_OPENED_NOTHING;
    if (!th_slice_trim(th_content_slice(content)).size) {
        th_refuse(error, "the file is empty");
        return TH_OPENED_QUIET_LOG;
    }
    if (th_is_pickle(th_content_slice(content)))
        return trace_if(read_snapshot(th_parse_pickle, content, device, trace, error));
    if ((is_page || is_read_whole) && read_whole_text(content, device, trace, error))
        return TH_OPENED_TRACE;
    return read_log(input, path, log, error);
}

static th_opened read_input(th_input *input, const char *path, const char *device, th_trace *trace,
                            th_log *log, th_message *error) {
    th_content *content = th_input_content(input);
    th_slice start = th_content_slice(content);
    if (th_slice_starts(start, MAGIC)) {
        if (!th_input_read_all(input, error))
            return TH_OPENED_NOTHING;
        th_records records = {.file = -1, .content = *content, .size = content->count};
        *content = (th_content){0};
        return trace_if(th_read_recording(records, device, trace, error));
    }
    const char *kind = th_describe_binary(start);
    if (kind)
        return trace_if(th_refuse(error, NOT_READ ": it is %s", kind));
    if (th_is_pickle(start))
        return trace_if(th_input_read_all(input, error) &&
                        read_snapshot(th_parse_pickle, content, device, trace, error));
    return th_input_decode(input, error) ? read_text(input, path, device, trace, log, error)
                                         : TH_OPENED_NOTHING;
}

/* Whether there is a FILE.PID, which is where the children of `tallyheap run` record. */
static bool has_children(const char *path) {
    const char *slash = strrchr(path, '/'), *name = slash ? slash + 1 : path;
    char *folder = strndup(path, (size_t)(name - path));
    DIR *listing = folder ? opendir(slash ? folder : ".") : NULL;
    bool found = false;
    for (const struct dirent *entry; listing && !found && (entry = readdir(listing));) {
        th_slice rest = th_slice_of(entry->d_name);
        found = th_slice_skip(&rest, th_slice_of(name)) && th_slice_skip(&rest, TH_SLICE(".")) &&
                rest.size && strspn(rest.data, "0123456789") == rest.size;
    }
    if (listing)
        closedir(listing);
    free(folder);
    return found;
}

th_opened th_open_file(const char *path, const char *device, th_trace *trace, th_log *log,
                       th_message *error) {
    th_opened opened = TH_OPENED_NOTHING;
    th_records records;
    *trace = (th_trace){0};
    *error = (th_message){""};
    /* A recording in a plain file is streamed. Anything else has to be loaded. */
    if (strcmp(path, "-") != 0 && th_records_find(path, &records, &(th_message){""})) {
        opened = trace_if(th_read_recording(records, device, trace, error));
    } else {
        th_input *input;
        if (th_input_open(path, &input, error))
            opened = read_input(input, path, device, trace, log, error);
        th_input_close(input);
    }
    if (opened == TH_OPENED_TRACE && th_trace_measure(trace, error))
        return opened;
    th_trace identity = {.process = trace->process, .rank_plus_one = trace->rank_plus_one};
    th_trace_release(trace);
    *trace = identity;
    if (identity.process.is_idle && has_children(path))
        th_refuse(error,
                  "this process recorded nothing, as a launcher does, but its child "
                  "processes have traces of their own: %s.*",
                  path);
    return identity.process.is_idle    ? TH_OPENED_IDLE
           : opened == TH_OPENED_TRACE ? TH_OPENED_NOTHING
                                       : opened;
}

bool th_open_trace(const char *path, const char *device, th_trace *trace, th_message *error) {
    th_log log = {0};
    th_opened opened = th_open_file(path, device, trace, &log, error);
    free(log.items);
    return opened == TH_OPENED_TRACE;
}
