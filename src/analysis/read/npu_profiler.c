#include "analysis/read/npu_profiler.h"

#include "analysis/read/changes.h"
#include "analysis/read/csv_header.h"
#include "base/size_text.h"

#include <inttypes.h>

/* A column has the same number in both tables, so that they can share their code. */
enum { NAME, TIME, AMOUNT, RESERVED, DEVICE, RECORD_COLUMNS };
enum {
    RELEASE_TIME = RESERVED + 2,
    ALLOCATED,
    RELEASE_ALLOCATED,
    RELEASE_RESERVED,
    STREAM,
    OPERATOR_COLUMNS
};

static const char *const RECORD_NAMES[RECORD_COLUMNS] = {
    "Component", "Timestamp(us)", "Total Allocated(MB)", "Total Reserved(MB)", "Device Type"};
static const char *const OPERATOR_NAMES[OPERATOR_COLUMNS] = {"Name",
                                                             "Allocation Time(us)",
                                                             "Size(KB)",
                                                             "Allocation Total Reserved(MB)",
                                                             "Device Type",
                                                             "Release Time(us)",
                                                             "Allocation Total Allocated(MB)",
                                                             "Release Total Allocated(MB)",
                                                             "Release Total Reserved(MB)",
                                                             "Stream Ptr"};
static const th_csv_schema RECORD = {"memory_record.csv needs Component, Timestamp(us), Total "
                                     "Allocated(MB), Total Reserved(MB) and Device Type",
                                     RECORD_NAMES, RECORD_COLUMNS, RECORD_COLUMNS};
static const th_csv_schema OPERATORS = {
    "operator_memory.csv needs Name, Size(KB), Device Type, and its columns of times and totals",
    OPERATOR_NAMES, OPERATOR_COLUMNS, STREAM};

/* The caching allocator rounds every block to this. */
enum { BLOCK_UNIT = 512 };

typedef struct reader {
    th_csv csv;
    th_csv_header header;
    const th_csv_schema *schema;
    th_trace *trace;
    th_message *error;
    th_changes changes;
    th_changes of_the_process; /* the rows of APP */
    size_t foreign;            /* rows of other allocators */
} reader;

static th_slice field(const reader *r, size_t column) {
    return th_csv_field(&r->csv, r->header.columns[column]);
}

static bool refuse_field(const reader *r, size_t column, const char *fault) {
    return th_refuse(r->error, "line %" PRIu64 ": %s '%s' %s", r->csv.line,
                     r->schema->names[column], TH_EXCERPT(field(r, column)), fault);
}

/* TALLY_UNSET for an empty field. A spreadsheet drops digits, which the block unit brings back. */
static bool read_number(reader *r, size_t column, uint64_t scale, int64_t *number) {
    long double value = 0;
    *number = TALLY_UNSET;
    if (!field(r, column).size)
        return true;
    const char *fault = th_csv_decimal(&r->csv, field(r, column), &value);
    bool is_time = scale == 1000;
    value *= (long double)scale;
    if (!fault && (value < 0 || value > (is_time ? 0x1p62L : (long double)TH_TRACE_MAX_BYTES)))
        fault = is_time ? "is not a time" : "is not between 0 and 1 PiB";
    if (fault)
        return refuse_field(r, column, fault);
    *number = (int64_t)(value + 0.5L);
    if (!is_time && (value - (long double)*number > 1e-3L || (long double)*number - value > 1e-3L))
        *number = (int64_t)(value / BLOCK_UNIT + 0.5L) * BLOCK_UNIT;
    return true;
}

static bool check_present(const reader *r, size_t column, bool is_there) {
    return is_there || th_refuse(r->error, "line %" PRIu64 ": %sthe row has no '%s'", r->csv.line,
                                 r->csv.has_line_end ? "" : "the file is cut off, or ",
                                 r->schema->names[column]);
}

/* "NPU:0", or in CANN's own rows only the number. */
static bool start_change(reader *r, th_change *change) {
    th_slice index = field(r, DEVICE);
    int64_t number;
    th_csv_skip_words(&index, "NPU:");
    if (!check_present(r, DEVICE, field(r, DEVICE).size))
        return false;
    if (th_csv_integer(&r->csv, th_slice_trim(index), &number) || number < 0)
        return refuse_field(r, DEVICE, "is not a device such as NPU:0");
    *change =
        (th_change){.event = {TH_EVENT_COMMITTED, .origin = r->csv.line},
                    .device = th_names_add_text(
                        &r->trace->names, th_slice_of(th_message_of("npu:%" PRId64, number).text))};
    return true;
}

static bool is_component(const reader *r, const char *name) {
    th_slice component = field(r, NAME);
    return th_csv_skip_words(&component, name) && !component.size;
}

static bool read_record_row(reader *r) {
    bool is_process = is_component(r, "APP");
    if (!is_process && !is_component(r, "PTA")) {
        r->foreign += !is_component(r, "PTA+GE");
        return check_present(r, DEVICE, r->csv.has_line_end || field(r, DEVICE).size);
    }
    th_change change;
    int64_t time;
    if (!start_change(r, &change) || !read_number(r, TIME, 1000, &time) ||
        !read_number(r, RESERVED, TH_MIB, &change.reserved) ||
        !read_number(r, AMOUNT, TH_MIB, &change.allocated) ||
        !check_present(r, TIME, time != TALLY_UNSET) ||
        !check_present(r, AMOUNT, is_process || change.allocated != TALLY_UNSET))
        return false;
    change.event.time_ns = (uint64_t)time;
    th_add_change(is_process ? &r->of_the_process : &r->changes, change);
    return true;
}

/* A block from before the profile has no allocation, and one that outlives it no release. */
static bool read_operator_row(reader *r) {
    if (th_slice_starts(field(r, NAME), TH_SLICE("cann::"))) {
        r->foreign++;
        return true;
    }
    th_change birth, death;
    int64_t born, died, size, stream;
    if (!start_change(r, &birth) || !read_number(r, TIME, 1000, &born) ||
        !read_number(r, RELEASE_TIME, 1000, &died) ||
        !read_number(r, ALLOCATED, TH_MIB, &birth.allocated) ||
        !read_number(r, RESERVED, TH_MIB, &birth.reserved) ||
        !read_number(r, AMOUNT, TH_KIB, &size) || !check_present(r, AMOUNT, size != TALLY_UNSET) ||
        !check_present(r, TIME, born != TALLY_UNSET || died != TALLY_UNSET))
        return false;
    if (died != TALLY_UNSET && died < born)
        return refuse_field(r, RELEASE_TIME, "is before the allocation");
    th_trace_names *names = &r->trace->names;
    th_trace_frame frame = {.function = th_names_add_text(names, field(r, NAME))};
    birth.key = r->csv.line;
    birth.block = (th_trace_block){
        .size = (uint64_t)size,
        .stream = th_csv_integer(&r->csv, field(r, STREAM), &stream) ? 0 : (uint64_t)stream,
        .stack =
            frame.function ? th_names_add_call(names, 0, th_names_add_frame(names, frame)) : 0};
    death = birth;
    birth.event = (th_trace_event){TH_EVENT_ALLOC, 0, r->csv.line, (uint64_t)born};
    death.event = (th_trace_event){TH_EVENT_FREE, 0, r->csv.line, (uint64_t)died};
    if (!read_number(r, RELEASE_ALLOCATED, TH_MIB, &death.allocated) ||
        !read_number(r, RELEASE_RESERVED, TH_MIB, &death.reserved))
        return false;
    if (born != TALLY_UNSET)
        th_add_change(&r->changes, birth);
    if (died != TALLY_UNSET)
        th_add_change(&r->changes, death);
    return true;
}

static bool read_rows(reader *r) {
    while (th_csv_next_row(&r->csv)) {
        if (!th_csv_check_quotes(&r->csv, r->error))
            return false;
        /* A note or a total under the table has neither a time nor a device. */
        bool is_aside = !field(r, DEVICE).size && (r->csv.has_line_end || !field(r, TIME).size) &&
                        (!field(r, TIME).size || th_csv_is_total(&r->csv));
        if (is_aside || th_csv_holds_no_data(&r->csv, &r->header, r->schema))
            continue;
        if (!th_csv_check_width(&r->csv, &r->header, r->error) ||
            !(r->schema == &RECORD ? read_record_row(r) : read_operator_row(r)))
            return false;
    }
    return r->changes.count ||
           th_refuse(r->error, "the table of torch_npu's profiler has no rows of PyTorch's "
                               "allocator; profile with profile_memory=True");
}

/* Nothing marks the rows of the workspace allocator. They are known by a total that equals the
 * row's own size, at a time when the device's caching allocator holds other blocks. */
static void drop_workspaces(reader *r) {
    th_key_map dropped = {0}, levels = {0};
    size_t kept = 0;
    for (size_t i = 0; i < r->changes.count; i++) {
        const th_change *c = &r->changes.items[i];
        size_t level = th_key_map_get(&levels, c->device);
        if (c->event.kind == TH_EVENT_ALLOC && c->allocated == (int64_t)c->block.size && level &&
            level != TH_NOWHERE)
            th_key_map_set(&dropped, c->key, 0);
        if (th_key_map_get(&dropped, c->key) != TH_NOWHERE)
            continue;
        th_key_map_set(&levels, c->device, c->allocated < 0 ? 0 : (size_t)c->allocated);
        r->changes.items[kept++] = *c;
    }
    r->changes.count = kept;
    r->foreign += dropped.count;
    th_key_map_release(&dropped);
    th_key_map_release(&levels);
}

static void say_limits(const reader *r) {
    th_trace *trace = r->trace;
    int64_t of_the_process = 0;
    for (size_t i = 0; i < r->of_the_process.count; i++) {
        const th_change *row = &r->of_the_process.items[i];
        if (row->device == trace->device_name && row->reserved > of_the_process)
            of_the_process = row->reserved;
    }
    th_trace_add_limit(trace, "%s",
                       trace->lacks_blocks
                           ? "This table has only totals: its blocks are invented to add up to "
                             "them. operator_memory.csv beside it has the real ones."
                           : "This table names operators, but no lines of code or steps, and its "
                             "sizes are as the allocator rounded them.");
    if (of_the_process)
        th_trace_add_limit(trace, "With CANN's own memory, the process held up to %s.",
                           TH_SIZE(of_the_process));
    if (r->foreign)
        th_trace_add_limit(trace,
                           "It also has %zu row%s of other allocators, such as GE's or the "
                           "workspace's, left out here.",
                           r->foreign, th_plural(r->foreign));
}

static const th_csv_schema *schema_of(th_slice content) {
    return th_csv_find_header(content, &OPERATORS).found >= 4 ? &OPERATORS
           : th_csv_find_header(content, &RECORD).found >= 4  ? &RECORD
                                                              : NULL;
}

bool th_is_npu_table(th_slice content) {
    return schema_of(content) != NULL;
}

bool th_read_npu_table(th_slice content, const char *device, th_trace *trace, th_message *error) {
    reader r = {.schema = schema_of(content), .trace = trace, .error = error};
    r.header = th_csv_find_header(content, r.schema);
    r.csv = th_csv_below(content, &r.header);
    trace->lacks_blocks = r.schema == &RECORD;
    trace->format = trace->lacks_blocks ? TH_FORMAT_NPU_RECORD : TH_FORMAT_NPU_OPERATORS;
    bool done = th_csv_check_header(&r.header, r.schema, error) && read_rows(&r);
    if (done) {
        th_sort_changes(&r.changes);
        drop_workspaces(&r);
        done = th_trace_from_changes(&r.changes, device, trace, error);
    }
    if (done)
        say_limits(&r);
    free(r.csv.fields.items);
    free(r.changes.items);
    free(r.of_the_process.items);
    return done;
}
