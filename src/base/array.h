/* Growth for a malloc'd array. */
#ifndef TH_BASE_ARRAY_H
#define TH_BASE_ARRAY_H

#include "base/status.h"

/* Zero is an empty array. */
#define TH_ARRAY(type)                                                                             \
    struct {                                                                                       \
        type *items;                                                                               \
        size_t count, capacity;                                                                    \
    }

/* Makes room for `wanted` items in all. New items are zero. */
#define TH_ARRAY_RESERVE(array, wanted)                                                            \
    th_array_reserve(&(array)->items, &(array)->capacity, wanted,                                  \
                     sizeof *(array)->items) /* NOLINT(bugprone-sizeof-expression) */

tally_status th_array_reserve(void *items_field, size_t *capacity, size_t wanted, size_t item_size);

#endif
