#include "base/records.h"

#include <stdlib.h>

enum { RECORDS_PER_SLAB = 256 };

static tally_status add_slab(th_records *records, size_t record_size) {
    th_spare *slab = malloc(sizeof *slab + record_size * RECORDS_PER_SLAB);
    if (slab == NULL)
        return th_fail_host_memory();
    slab->next = records->slabs;
    records->slabs = slab;
    for (size_t i = RECORDS_PER_SLAB; i-- > 0;)
        th_records_give(records, (char *)(slab + 1) + i * record_size);
    return TALLY_OK;
}

tally_status th_records_reserve(th_records *records, size_t record_size, size_t count) {
    size_t found = 0;
    for (th_spare *spare = records->spares; spare != NULL && found < count; spare = spare->next)
        found++;
    for (; found < count; found += RECORDS_PER_SLAB)
        TH_TRY(add_slab(records, record_size));
    return TALLY_OK;
}

void th_records_destroy(th_records *records) {
    while (records->slabs != NULL) {
        th_spare *slab = records->slabs;
        records->slabs = slab->next;
        free(slab);
    }
    records->spares = NULL;
}
