#include "analysis/read/open.h"

#include "analysis/read/content.h"
#include "analysis/read/json.h"
#include "analysis/read/lifetimes.h"
#include "analysis/read/pickle.h"
#include "analysis/read/snapshot_trace.h"

#include <stdlib.h>

typedef bool value_parser(th_slice content, th_arena *arena, th_value *root, th_message *error);

static bool read_snapshot(value_parser *parse, th_slice content, uint64_t device, th_trace *trace,
                          th_message *error) {
    th_arena arena = {0};
    th_value root;
    th_snapshot snapshot = {0};
    bool done = parse(content, &arena, &root, error) &&
                th_read_snapshot(root, content.size, device, &snapshot, error);
    th_arena_release(&arena);
    if (done)
        th_trace_from_snapshot(&snapshot, trace);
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
        {"<", "a page with no snapshot embedded in it"},
        {"ID,Event,Event Type,", "an msMemScope dump, which is not supported"},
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
    static const char verdict[] = "not a PyTorch memory snapshot or a lifetimes CSV";
    const char *description = describe_stranger(content);
    if (description)
        return th_refuse(error, "%s: it is %s", verdict, description);
    th_slice line = {content.data, 0};
    while (line.size < content.size && line.data[line.size] != '\n')
        line.size++;
    return th_refuse(error, "%s: it starts with '%s', and no header names lower, upper and size",
                     verdict, TH_EXCERPT(th_slice_trim(line)));
}

static bool read_content(th_slice content, uint64_t device, th_trace *trace, th_message *error) {
    if (!th_slice_trim(content).size)
        return th_refuse(error, "the file is empty");
    if (th_is_pickle(content))
        return read_snapshot(th_parse_pickle, content, device, trace, error);
    /* A title above a table may start with a bracket, and JSON may hold the columns' names. */
    if (th_is_json(content) && read_snapshot(th_parse_json, content, device, trace, error))
        return true;
    if (!th_is_lifetimes(content))
        return !th_is_json(content) && refuse_stranger(th_slice_trim(content), error);
    if (device != TH_BUSIEST_DEVICE && device != 0)
        return th_refuse(error, "a lifetimes file has only device 0");
    return th_read_lifetimes(content, trace, error);
}

bool th_open_trace(const char *path, uint64_t device, th_trace *trace, th_message *error) {
    *trace = (th_trace){0};
    th_content content;
    bool opened = th_load_content(path, &content, error) &&
                  read_content(th_content_slice(&content), device, trace, error) &&
                  th_trace_measure(trace, error);
    free(content.items);
    if (!opened)
        th_trace_release(trace);
    return opened;
}
