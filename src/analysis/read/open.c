#include "analysis/read/open.h"

#include "analysis/read/content.h"
#include "analysis/read/json.h"
#include "analysis/read/lifetimes.h"
#include "analysis/read/memscope.h"
#include "analysis/read/pickle.h"
#include "analysis/read/recording.h"
#include "analysis/read/snapshot_trace.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#define MAGIC TH_SLICE(TH_FILE_MAGIC)

typedef bool value_parser(th_slice content, th_values *values, th_value *root, th_message *error);

/* Gives up the content and the parsed values before the trace is built, to keep the peak low. */
static bool read_snapshot(value_parser *parse, th_content *content, uint64_t device,
                          th_trace *trace, th_message *error) {
    th_values values = {0};
    th_value root;
    th_snapshot snapshot = {0};
    bool done = parse(th_content_slice(content), &values, &root, error) &&
                th_read_snapshot(root, content->count, device, &snapshot, error);
    th_values_release(&values);
    if (done) {
        TH_DISCARD(*content);
        th_trace_from_snapshot(&snapshot, trace);
    }
    th_snapshot_release(&snapshot);
    return done;
}

/* What people pass by mistake, and what to do about it. NULL for anything else. */
static const char *describe_stranger(th_slice content) {
    static const char old_pickle[] = "a pickle of protocol 0 or 1; save it with protocol 2 to 5";
    static const struct {
        const char *start, *description;
    } strangers[] = {
        {"PK\x03\x04",
         "a zip archive, such as a checkpoint or a workbook; unpack it or save as CSV"},
        {"\xd0\xcf\x11\xe0", "an Office file; save the sheet as CSV"},
        {"\x28\xb5\x2f\xfd", "compressed with zstd; unpack it first"},
        {"\xfd\x37zXZ", "compressed with xz; unpack it first"},
        {"BZh", "compressed with bzip2; unpack it first"},
        {"version https://git-lfs", "a Git LFS pointer; fetch the file with 'git lfs pull'"},
        {"\x89TALLY", "a trace that is cut off, or whose line ends a transfer has changed"},
        {"<", "a page with no snapshot embedded in it"},
        {"(dp", old_pickle},
        {"(lp", old_pickle},
        {"}q", old_pickle},
        {"]q", old_pickle},
    };
    for (size_t i = 0; i < TH_COUNT(strangers); i++)
        if (th_slice_starts(content, (th_slice){strangers[i].start, strlen(strangers[i].start)}))
            return strangers[i].description;
    return NULL;
}

static bool refuse_stranger(th_slice content, th_message *error) {
    static const char verdict[] =
        "not a tallyheap trace, PyTorch memory snapshot, msMemScope dump or lifetimes CSV";
    const char *description = describe_stranger(content);
    if (description)
        return th_refuse(error, "%s: it is %s", verdict, description);
    th_slice line = {content.data, 0};
    while (line.size < content.size && line.data[line.size] != '\n')
        line.size++;
    return th_refuse(error, "%s: it starts with '%s', and no header names lower, upper and size",
                     verdict, TH_EXCERPT(th_slice_trim(line)));
}

static bool may_be_a_trace(th_slice start) {
    return th_slice_starts(start, MAGIC) || th_is_pickle(start) || th_is_json(start) ||
           th_is_memscope(start) || th_is_lifetimes(start);
}

static bool read_foreign(th_content *loaded, uint64_t device, th_trace *trace, th_message *error) {
    th_slice content = th_content_slice(loaded);
    if (!th_slice_trim(content).size)
        return th_refuse(error, "the file is empty");
    if (th_is_pickle(content))
        return read_snapshot(th_parse_pickle, loaded, device, trace, error);
    /* A title above a table may start with a bracket, and JSON may hold the columns' names. */
    if (th_is_json(content) && read_snapshot(th_parse_json, loaded, device, trace, error))
        return true;
    if (th_is_memscope(content))
        return th_read_memscope(content, device, trace, error);
    if (!th_is_lifetimes(content))
        return !th_is_json(content) && refuse_stranger(th_slice_trim(content), error);
    if (device != TH_BUSIEST_DEVICE && device != 0)
        return th_refuse(error, "a lifetimes file has only device 0");
    return th_read_lifetimes(content, trace, error);
}

static bool read_content(th_content *content, const char *device, th_trace *trace,
                         th_message *error) {
    if (th_slice_starts(th_content_slice(content), MAGIC)) {
        th_records records = {.file = -1, .content = *content, .size = content->count};
        *content = (th_content){0};
        return th_read_recording(records, device, trace, error);
    }
    if (device && (!*device || strlen(device) > 9 || device[strspn(device, "0123456789")]))
        return th_refuse(error, "its devices have numbers, so --device cannot be '%s'", device);
    return read_foreign(content, device ? strtoull(device, NULL, 10) : TH_BUSIEST_DEVICE, trace,
                        error);
}

/* A trace of ours that lies in a plain file is streamed. Anything else has to be loaded. */
static bool open_for_streaming(const char *path, th_records *records) {
    struct stat facts;
    char start[TH_FILE_MAGIC_SIZE];
    if (strcmp(path, "-") == 0 || stat(path, &facts) != 0 || !S_ISREG(facts.st_mode))
        return false;
    *records =
        (th_records){.file = open(path, O_RDONLY | O_CLOEXEC), .size = (uint64_t)facts.st_size};
    if (records->file < 0)
        return false;
    if (read(records->file, start, sizeof start) == sizeof start &&
        th_slice_starts((th_slice){start, sizeof start}, MAGIC))
        return true;
    th_records_close(records);
    return false;
}

bool th_open_trace(const char *path, const char *device, th_trace *trace, th_message *error) {
    *trace = (th_trace){0};
    th_records records;
    th_content content = {0};
    bool opened = open_for_streaming(path, &records)
                      ? th_read_recording(records, device, trace, error)
                      : th_load_content(path, may_be_a_trace, &content, error) &&
                            read_content(&content, device, trace, error);
    free(content.items);
    if (opened && th_trace_measure(trace, error))
        return true;
    th_trace_release(trace);
    return false;
}
