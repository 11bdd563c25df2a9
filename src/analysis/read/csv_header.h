/* The header of a table: its line, its delimiter, and where the wanted columns are. */
#ifndef TH_ANALYSIS_CSV_HEADER_H
#define TH_ANALYSIS_CSV_HEADER_H

#include "analysis/read/csv.h"
#include "analysis/support/key_map.h"

enum { TH_CSV_MAX_COLUMNS = 12 };

typedef struct th_csv_schema {
    const char *needs; /* ends the message about a missing column */
    const char *const *names;
    size_t count;
    size_t required; /* the first so many */
} th_csv_schema;

typedef struct th_csv_header {
    size_t columns[TH_CSV_MAX_COLUMNS]; /* TH_NOWHERE for one that is missing */
    size_t found;
    const char *repeated;
    size_t width;
    char delimiter;
    uint64_t line;
    size_t end; /* the offset of the next line */
} th_csv_header;

/* The line near the top, and the delimiter, that name the most columns. */
th_csv_header th_csv_find_header(th_slice content, const th_csv_schema *schema);
bool th_csv_check_header(const th_csv_header *header, const th_csv_schema *schema,
                         th_message *error);
/* A reader of the rows below the header. */
th_csv th_csv_below(th_slice content, const th_csv_header *header);

/* These check the latest row. */
bool th_csv_check_quotes(const th_csv *csv, th_message *error);
bool th_csv_check_width(const th_csv *csv, const th_csv_header *header, th_message *error);
bool th_csv_is_total(const th_csv *csv);
/* A blank row, a comment, a Markdown fence, or the header again where two files were joined. */
bool th_csv_holds_no_data(const th_csv *csv, const th_csv_header *header,
                          const th_csv_schema *schema);

/* Steps over `words` if the text starts with them, however they were typed: in any letter case or
 * width, and with an underscore, an unreadable character or several spaces for a space. */
bool th_csv_skip_words(th_slice *text, const char *words);

#endif
