#include "analysis/read/lifetimes.h"

#include "analysis/read/csv_header.h"

#include <inttypes.h>
#include <stdlib.h>

enum { LOWER, UPPER, SIZE, COLUMN_COUNT };
static const char *const COLUMN_NAMES[COLUMN_COUNT] = {"lower", "upper", "size"};

static const th_csv_schema SCHEMA = {"a lifetimes file needs lower, upper and size", COLUMN_NAMES,
                                     COLUMN_COUNT, COLUMN_COUNT};

typedef struct moment {
    int64_t time;
    th_trace_event event;
} moment;

typedef struct reader {
    th_csv csv;
    th_csv_header header;
    th_trace *trace;
    th_message *error;
    TH_ARRAY(moment) moments;
    size_t lifeless; /* buffers whose lower equals their upper */
    uint64_t first_lifeless_line;
} reader;

static bool read_number(reader *r, size_t column, int64_t *number) {
    const th_csv *csv = &r->csv;
    th_slice field = th_csv_field(csv, r->header.columns[column]);
    if (!field.size)
        return th_refuse(r->error, "line %" PRIu64 ": %sthe row has no '%s'", csv->line,
                         csv->has_line_end ? "" : "the file is cut off, or ", COLUMN_NAMES[column]);
    const char *fault = th_csv_integer(csv, field, number);
    if (!fault && column == SIZE && (uint64_t)*number > TH_TRACE_MAX_BYTES)
        fault = "is not between 0 and 1 PiB";
    return !fault || th_refuse(r->error, "line %" PRIu64 ": %s '%s' %s", csv->line,
                               COLUMN_NAMES[column], TH_EXCERPT(field), fault);
}

/* A buffer may be named "sum" too, so only the last row with content is taken for a total. */
static bool is_last_row(const th_csv *csv) {
    th_slice rest = th_slice_trim(csv->rest);
    while (th_slice_skip(&rest, (th_slice){&csv->delimiter, 1}))
        rest = th_slice_trim(rest);
    return !rest.size;
}

static bool read_row(reader *r) {
    uint64_t line = r->csv.line;
    if (!th_csv_check_quotes(&r->csv, r->error))
        return false;
    if (th_csv_holds_no_data(&r->csv, &r->header, &SCHEMA))
        return true;
    if (th_csv_is_total(&r->csv) && is_last_row(&r->csv)) {
        th_trace_warn(r->trace, "line %" PRIu64 " is taken for a row of totals and skipped", line);
        return true;
    }
    if (!th_csv_check_width(&r->csv, &r->header, r->error))
        return false;
    int64_t values[COLUMN_COUNT] = {0};
    for (size_t column = 0; column < COLUMN_COUNT; column++)
        if (!read_number(r, column, &values[column]))
            return false;
    if (values[UPPER] < values[LOWER])
        return th_refuse(r->error, "line %" PRIu64 ": upper %" PRId64 " is below lower %" PRId64,
                         line, values[UPPER], values[LOWER]);
    if (values[UPPER] == values[LOWER]) {
        if (r->lifeless++ == 0)
            r->first_lifeless_line = line;
        return true;
    }
    size_t block = th_trace_add_block(r->trace, (th_trace_block){.size = (uint64_t)values[SIZE]});
    moment birth = {values[LOWER], {TH_EVENT_ALLOC, block, line, 0}};
    moment death = {values[UPPER], {TH_EVENT_FREE, block, line, 0}};
    TH_APPEND(r->moments, birth);
    TH_APPEND(r->moments, death);
    return true;
}

static int by_time(const void *left, const void *right) {
    const moment *a = left, *b = right;
    if (a->time != b->time)
        return TH_COMPARE(a->time, b->time);
    if (a->event.kind != b->event.kind)
        return a->event.kind == TH_EVENT_FREE ? -1 : 1;
    return TH_COMPARE(a->event.block, b->event.block);
}

static bool read_rows(reader *r) {
    while (th_csv_next_row(&r->csv))
        if (!read_row(r))
            return false;
    if (!r->moments.count && !r->lifeless)
        return th_refuse(r->error, "the lifetimes file is empty: it has a header but no rows");
    if (r->lifeless)
        th_trace_warn(r->trace,
                      "%zu row%s with upper equal to lower (first on line %" PRIu64
                      "); such a buffer is never live and is skipped",
                      r->lifeless, th_plural(r->lifeless), r->first_lifeless_line);
    th_sort(r->moments.items, r->moments.count, sizeof(moment), by_time);
    for (size_t i = 0; i < r->moments.count; i++)
        TH_APPEND(r->trace->events, r->moments.items[i].event);
    return true;
}

bool th_is_lifetimes(th_slice content) {
    return th_csv_find_header(content, &SCHEMA).found >= 2;
}

bool th_read_lifetimes(th_slice content, th_trace *trace, th_message *error) {
    reader r = {.header = th_csv_find_header(content, &SCHEMA), .trace = trace, .error = error};
    r.csv = th_csv_below(content, &r.header);
    trace->format = TH_FORMAT_LIFETIMES;
    trace->device_count = 1;
    bool done = th_csv_check_header(&r.header, &SCHEMA, error) && read_rows(&r);
    free(r.csv.fields.items);
    free(r.moments.items);
    return done;
}
