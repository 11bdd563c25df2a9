#include "analysis/read/memscope_rows.h"

#include "analysis/read/csv_header.h"
#include "analysis/read/frame_text.h"
#include "analysis/read/memscope.h"

#include <errno.h>
#include <inttypes.h>

enum { EVENT, TYPE, ATTR, DEVICE, ID, NAME, TIME, PROCESS, PYTHON_STACK, C_STACK, COLUMN_COUNT };
static const char *const COLUMN_NAMES[COLUMN_COUNT] = {
    "Event", "Event Type",    "Attr",       "Device Id",          "ID",
    "Name",  "Timestamp(ns)", "Process Id", "Call Stack(Python)", "Call Stack(C)"};
static const th_csv_schema SCHEMA = {
    "an msMemScope dump needs Event, Event Type, Attr and Device Id", COLUMN_NAMES, COLUMN_COUNT,
    DEVICE + 1};
static const char *const POOL_NAMES[TH_MEMSCOPE_POOL_COUNT] = {"HAL",       "PTA", "PTA_WORKSPACE",
                                                               "MindSpore", "ATB", "HOST_PINNED"};

typedef struct reader {
    th_csv csv;
    th_csv_header header;
    th_trace *trace;
    th_memscope_rows *rows;
    th_message *error;
    uint64_t first_line_without_time, first_line_without_id;
    size_t strangers; /* rows of memory that is not the device's */
} reader;

static th_slice field(const reader *r, size_t column) {
    return th_csv_field(&r->csv, r->header.columns[column]);
}

static int64_t number_or_unset(const reader *r, size_t column) {
    int64_t number;
    return th_csv_integer(&r->csv, field(r, column), &number) || number < 0 ? TALLY_UNSET : number;
}

/* The value of a key in "{addr:0x12c0,size:512,owner:}". A spreadsheet user may have replaced its
 * commas. */
static th_slice attribute(th_slice attributes, const char *key) {
    while (attributes.size) {
        th_slice pair = {attributes.data, 0};
        while (pair.size < attributes.size && !strchr("{},;", pair.data[pair.size]))
            pair.size++;
        attributes = th_slice_after(attributes, th_min(pair.size + 1, attributes.size));
        pair = th_slice_trim(pair);
        if (th_slice_skip(&pair, th_slice_of(key)) && th_slice_skip(&pair, TH_SLICE(":")))
            return th_slice_trim(pair);
    }
    return TH_SLICE("");
}

/* Older dumps give a freed block a negative size. */
static bool parse_magnitude(th_slice text, uint64_t *number) {
    char digits[32] = "", *end;
    th_slice_skip(&text, TH_SLICE("-"));
    if (!text.size || text.size >= sizeof digits || text.data[0] < '0' || text.data[0] > '9')
        return false;
    memcpy(digits, text.data, text.size);
    errno = 0;
    *number = strtoull(digits, &end, digits[1] == 'x' || digits[1] == 'X' ? 16 : 10);
    return !errno && end == digits + text.size;
}

static int64_t level_or_unset(const reader *r, const char *key) {
    uint64_t level;
    return parse_magnitude(attribute(field(r, ATTR), key), &level) && level <= TH_TRACE_MAX_BYTES
               ? (int64_t)level
               : TALLY_UNSET;
}

static uint32_t read_stack(const reader *r) {
    th_slice text = field(r, field(r, PYTHON_STACK).size ? PYTHON_STACK : C_STACK);
    return th_read_stack_text(&r->trace->names, text, '\n');
}

static bool read_block(reader *r, th_memscope_row *row) {
    th_slice attributes = field(r, ATTR), owner = attribute(attributes, "owner");
    th_trace_block *block = &row->block;
    if (!attributes.size || attributes.data[attributes.size - 1] != '}')
        return th_refuse(r->error, "line %" PRIu64 ": %s", r->csv.line,
                         r->csv.has_line_end
                             ? "Attr is not a list in braces; it needs quotes around it"
                             : "the file is cut off");
    if (!parse_magnitude(attribute(attributes, "addr"), &block->address) ||
        !parse_magnitude(attribute(attributes, "size"), &block->size) ||
        block->size > TH_TRACE_MAX_BYTES)
        return th_refuse(r->error,
                         "line %" PRIu64 ": Attr '%s' lacks an addr, or a size of at most 1 PiB",
                         r->csv.line, TH_EXCERPT(attributes));
    if (row->device == TALLY_UNSET && row->event.kind == TH_EVENT_ALLOC &&
        row->pool != TH_MEMSCOPE_HAL && row->pool != TH_MEMSCOPE_PINNED)
        return th_refuse(r->error, "line %" PRIu64 ": Device Id '%s' is not a number", r->csv.line,
                         TH_EXCERPT(field(r, DEVICE)));
    row->total = level_or_unset(r, "total");
    row->used = level_or_unset(r, "used");
    row->allocation = level_or_unset(r, "allocation_id");
    row->has_owner = owner.size > 0;
    row->is_shadow = th_slice_is_word(attribute(attributes, "shadow"), "true");
    if (row->pool == TH_MEMSCOPE_PINNED) {
        row->device = TH_MEMSCOPE_HOST;
        row->used = TALLY_UNSET; /* there it is the resident size of the process */
    }
    block->tag = th_names_add_text(&r->trace->names,
                                   owner.size ? owner : th_slice_of(POOL_NAMES[row->pool]));
    if (row->event.kind == TH_EVENT_ALLOC)
        block->stack = read_stack(r);
    return true;
}

static bool starts_a_step(const reader *r) {
    if (!th_slice_is_word(field(r, EVENT), "MSTX") ||
        !th_slice_is_word(field(r, TYPE), "Range_start"))
        return false;
    for (th_slice name = field(r, NAME); name.size; name = th_slice_after(name, 1))
        if (th_csv_skip_words(&name, "step start"))
            return true;
    return false;
}

/* Every row that the tool writes has a Device Id, if only "N/A". A note below the table has no ID.
 */
static bool is_cut_off(const reader *r) {
    return !r->csv.has_line_end && !field(r, DEVICE).size && number_or_unset(r, ID) != TALLY_UNSET;
}

static bool read_row(reader *r) {
    bool allocates = th_slice_is_word(field(r, EVENT), "MALLOC");
    bool is_memory = allocates || th_slice_is_word(field(r, EVENT), "FREE");
    if (!th_csv_check_quotes(&r->csv, r->error))
        return false;
    if (is_cut_off(r))
        return th_refuse(r->error, "line %" PRIu64 ": the file is cut off", r->csv.line);
    bool ends_step =
        th_slice_is_word(field(r, EVENT), "SYSTEM") && th_slice_is_word(field(r, TYPE), "STEP");
    if (!is_memory && !ends_step && !starts_a_step(r))
        return true;
    int64_t time = number_or_unset(r, TIME);
    th_memscope_row row = {
        .event = {TH_EVENT_STEP, .origin = r->csv.line, .time_ns = (uint64_t)time},
        .id = number_or_unset(r, ID),
        .process = number_or_unset(r, PROCESS),
        .device = number_or_unset(r, DEVICE),
        .ends_step = ends_step};
    if (is_memory) {
        row.event.kind = allocates ? TH_EVENT_ALLOC : TH_EVENT_FREE;
        while (row.pool < TH_MEMSCOPE_POOL_COUNT &&
               !th_slice_is_word(field(r, TYPE), POOL_NAMES[row.pool]))
            row.pool++;
        if (row.pool == TH_MEMSCOPE_POOL_COUNT) {
            r->strangers += !th_slice_is_word(field(r, TYPE), "HOST");
            return true;
        }
        if (!th_csv_check_width(&r->csv, &r->header, r->error) || !read_block(r, &row))
            return false;
    }
    if (time == TALLY_UNSET && !r->first_line_without_time)
        r->first_line_without_time = r->csv.line;
    if (row.id == TALLY_UNSET && !r->first_line_without_id)
        r->first_line_without_id = r->csv.line;
    TH_APPEND(*r->rows, row);
    return true;
}

static int by_time(const void *left, const void *right) {
    const th_memscope_row *a = left, *b = right;
    if (a->event.time_ns != b->event.time_ns)
        return TH_COMPARE(a->event.time_ns, b->event.time_ns);
    return a->id != b->id ? TH_COMPARE(a->id, b->id) : TH_COMPARE(a->event.origin, b->event.origin);
}

/* The tool writes a block's rows when it is freed. Spreadsheets round timestamps, but keep the IDs.
 */
static bool put_in_order(reader *r) {
    if (r->first_line_without_time && r->first_line_without_id)
        return th_refuse(r->error,
                         "line %" PRIu64 ": the rows cannot be put in order: they need "
                         "whole numbers in Timestamp(ns) or in ID",
                         r->first_line_without_time);
    for (size_t i = 0; r->first_line_without_time && i < r->rows->count; i++)
        r->rows->items[i].event.time_ns = 0;
    th_sort(r->rows->items, r->rows->count, sizeof *r->rows->items, by_time);
    return true;
}

/* At its exit the tool makes up a FREE for each live block. A block that was freed while collection
 * was stopped has the same mark, but its process has later rows. */
static void drop_frees_at_exit(th_memscope_rows *rows) {
    th_key_map goes_on = {0};
    size_t first_kept = rows->count;
    for (size_t i = rows->count; i-- > 0;) {
        const th_memscope_row row = rows->items[i];
        if (!row.is_shadow || row.event.kind != TH_EVENT_FREE)
            th_key_map_set(&goes_on, (uint64_t)row.process, 0);
        if (th_key_map_get(&goes_on, (uint64_t)row.process) != TH_NOWHERE)
            rows->items[--first_kept] = row;
    }
    rows->count -= first_kept;
    for (size_t i = 0; i < rows->count; i++)
        rows->items[i] = rows->items[first_kept + i];
    th_key_map_release(&goes_on);
}

bool th_is_memscope(th_slice content) {
    th_csv_header header = th_csv_find_header(content, &SCHEMA);
    return header.found >= 3 &&
           (header.columns[TYPE] != TH_NOWHERE || header.columns[ATTR] != TH_NOWHERE);
}

bool th_read_memscope_rows(th_slice content, th_trace *trace, th_memscope_rows *rows,
                           th_message *error) {
    reader r = {.header = th_csv_find_header(content, &SCHEMA),
                .trace = trace,
                .rows = rows,
                .error = error};
    r.csv = th_csv_below(content, &r.header);
    bool done = th_csv_check_header(&r.header, &SCHEMA, error);
    while (done && th_csv_next_row(&r.csv))
        done = read_row(&r);
    free(r.csv.fields.items);
    if (r.strangers)
        th_trace_warn(trace,
                      "%zu row%s of memory with an unknown Event Type; such a row is skipped",
                      r.strangers, th_plural(r.strangers));
    if (!done || !put_in_order(&r))
        return false;
    drop_frees_at_exit(rows);
    return true;
}
