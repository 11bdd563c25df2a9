/* Equal records, handed out from slabs so that a warm call needs no malloc. */
#ifndef TH_BASE_RECORDS_H
#define TH_BASE_RECORDS_H

#include "base/status.h"

typedef struct th_spare {
    struct th_spare *next;
} th_spare;

/* Zero is an empty store. */
typedef struct th_records {
    th_spare *spares;
    th_spare *slabs;
} th_records;

/* Makes sure that the next `count` takes succeed. */
tally_status th_records_reserve(th_records *records, size_t record_size, size_t count);
void th_records_destroy(th_records *records);

TH_INLINE bool th_records_has_spare(const th_records *records) {
    return records->spares != NULL;
}

TH_INLINE void *th_records_take(th_records *records) {
    th_spare *record = records->spares;
    records->spares = record->next;
    return record;
}

TH_INLINE void th_records_give(th_records *records, void *record) {
    th_spare *spare = record;
    spare->next = records->spares;
    records->spares = spare;
}

#endif
