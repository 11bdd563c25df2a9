#include "analysis/read/csv_header.h"

#include <ctype.h>
#include <inttypes.h>

enum { HEADER_SEARCH_LINES = 100, HEADER_SEARCH_BYTES = 1 << 20 };

bool th_csv_skip_words(th_slice *text, const char *words) {
    th_slice rest = *text;
    for (; *words; words++) {
        char c = th_slice_take_plain(&rest);
        if (c != (char)tolower((unsigned char)*words) && ((c != '_' && c != '?') || *words != ' '))
            return false;
        if (*words == ' ')
            rest = th_slice_trim(rest);
    }
    *text = rest;
    return true;
}

static bool names_column(th_slice field, const char *name) {
    return th_csv_skip_words(&field, name) && !field.size;
}

static th_csv_header as_header(const th_csv *csv, const th_csv_schema *schema) {
    th_csv_header row = {
        .width = csv->fields.count, .delimiter = csv->delimiter, .line = csv->line};
    for (size_t column = 0; column < schema->count; column++) {
        row.columns[column] = TH_NOWHERE;
        for (size_t i = 0; i < row.width; i++) {
            if (!names_column(th_csv_field(csv, i), schema->names[column]))
                continue;
            if (row.columns[column] == TH_NOWHERE)
                row.found++;
            else
                row.repeated = schema->names[column];
            row.columns[column] = i;
        }
    }
    return row;
}

/* Spaces come last, since a title may well use the same words. */
th_csv_header th_csv_find_header(th_slice content, const th_csv_schema *schema) {
    th_csv_header best = {0};
    content.size = th_min(content.size, HEADER_SEARCH_BYTES);
    for (const char *delimiter = ",;\t| "; *delimiter; delimiter++) {
        th_csv csv = {.rest = content, .delimiter = *delimiter};
        while (csv.lines_read < HEADER_SEARCH_LINES && th_csv_next_row(&csv)) {
            th_csv_header row = as_header(&csv, schema);
            row.end = content.size - csv.rest.size;
            if (row.found > best.found && (*delimiter != ' ' || row.found == schema->count))
                best = row;
        }
        free(csv.fields.items);
    }
    return best;
}

bool th_csv_check_header(const th_csv_header *header, const th_csv_schema *schema,
                         th_message *error) {
    for (size_t column = 0; column < schema->required; column++)
        if (!header->found || header->columns[column] == TH_NOWHERE)
            return th_refuse(error, "line %" PRIu64 ": the header has no column '%s'; %s",
                             header->line, schema->names[column], schema->needs);
    return !header->repeated || th_refuse(error, "line %" PRIu64 ": the header has '%s' twice",
                                          header->line, header->repeated);
}

th_csv th_csv_below(th_slice content, const th_csv_header *header) {
    return (th_csv){.rest = th_slice_after(content, header->end),
                    .delimiter = header->delimiter,
                    .lines_read = header->line};
}

bool th_csv_check_quotes(const th_csv *csv, th_message *error) {
    return !csv->has_open_quote ||
           th_refuse(error, "line %" PRIu64 ": a quote never closes, or the file is cut off",
                     csv->line);
}

bool th_csv_check_width(const th_csv *csv, const th_csv_header *header, th_message *error) {
    return csv->fields.count <= header->width ||
           th_refuse(error,
                     "line %" PRIu64 ": the row has %zu fields but the header %zu; quote any "
                     "field that holds a '%c'",
                     csv->line, csv->fields.count, header->width, csv->delimiter);
}

bool th_csv_is_total(const th_csv *csv) {
    static const char *const labels[] = {"total", "totals", "grand total", "sum"};
    th_slice first = th_csv_field(csv, 0);
    first.size -= first.size && first.data[first.size - 1] == ':';
    for (size_t i = 0; i < TH_COUNT(labels); i++)
        if (th_slice_is_word(first, labels[i]))
            return true;
    return false;
}

bool th_csv_holds_no_data(const th_csv *csv, const th_csv_header *header,
                          const th_csv_schema *schema) {
    th_slice first = th_csv_field(csv, 0);
    if (!csv->fields.count || th_slice_is(first, "#") || th_slice_starts(first, TH_SLICE("# ")) ||
        th_slice_is(first, "```") || th_slice_is(first, "\x1a") /* the end mark of DOS */)
        return true;
    for (size_t column = 0; column < schema->required; column++)
        if (!names_column(th_csv_field(csv, header->columns[column]), schema->names[column]))
            return false;
    return true;
}
