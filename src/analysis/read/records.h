/* The records of a tallyheap trace, read one chunk at a time. See docs/trace-format.md. */
#ifndef TH_ANALYSIS_RECORDS_H
#define TH_ANALYSIS_RECORDS_H

#include "analysis/read/content.h"
#include "observe/trace_format.h"

enum { TH_RECORD_MAX_FIELDS = 16, TH_RECORD_LAST_KNOWN = TH_RECORD_KEEPER };

typedef struct th_record {
    th_record_kind kind;
    uint64_t number; /* from 1 */
    uint64_t time_ns;
    /* Without the time. The hop of ALLOC and FREE has become the address. */
    uint64_t fields[TH_RECORD_MAX_FIELDS];
    th_slice text; /* of a STRING, until the next record */
} th_record;

typedef enum th_records_end {
    TH_RECORDS_WHOLE,
    TH_RECORDS_CUT,
    TH_RECORDS_BAD_CHECKSUM,
    TH_RECORDS_MALFORMED
} th_records_end;

/* Set `file` and `size`, or set `file` to -1 and give the whole `content`. */
typedef struct th_records {
    int file;
    th_content content;
    uint64_t size;
    th_record record;
    th_records_end end;
    uint64_t chunk_offset; /* of the latest chunk */

    uint64_t first_offset, next_offset, address;
    char *buffer;
    th_slice rest;
} th_records;

/* Sets `file` and `size` if `path` is a regular file that starts as a recording does. Otherwise
 * there is nothing to close. */
bool th_records_find(const char *path, th_records *records, th_message *error);
bool th_records_open(th_records *records, th_message *error);
void th_records_rewind(th_records *records);
/* False at the end, whose kind is then in records->end. */
bool th_records_next(th_records *records);
void th_records_close(th_records *records);

#endif
