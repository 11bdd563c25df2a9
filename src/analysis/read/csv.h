/* Rows and numbers of delimited text, as spreadsheets write them. */
#ifndef TH_ANALYSIS_CSV_H
#define TH_ANALYSIS_CSV_H

#include "analysis/support/memory.h"
#include "analysis/support/text.h"

typedef struct th_csv {
    th_slice rest;
    char delimiter;    /* a space stands for any run of spaces and tabs */
    char decimal_mark; /* once a number has shown it */
    uint64_t lines_read;
    /* The latest row. Its fields are trimmed and unquoted, and empty ones at the end are dropped.
     */
    TH_ARRAY(th_slice) fields;
    uint64_t line;
    bool has_line_end;
    bool has_open_quote;
} th_csv;

/* Reads the next row, which may have no fields. False at the end. Free csv->fields.items. */
bool th_csv_next_row(th_csv *csv);
/* Empty beyond the row's last field. */
th_slice th_csv_field(const th_csv *csv, size_t column);

/* Reads "1024", "1024.0", "1,048,576" or "1 048 576". Returns NULL, or what is wrong with the
 * field, worded to follow it in a sentence. */
const char *th_csv_integer(const th_csv *csv, th_slice field, int64_t *number);
/* Likewise for "4304.95", "4.304,95" or "9.5e-07". */
const char *th_csv_decimal(th_csv *csv, th_slice field, long double *number);

#endif
