#include "base/array.h"

#include <stdlib.h>
#include <string.h>

tally_status th_array_reserve(void *items_field, size_t *capacity, size_t wanted,
                              size_t item_size) {
    if (wanted <= *capacity)
        return TALLY_OK;
    const size_t grown = th_max(wanted, th_max(*capacity * 2, 8));
    char *items = NULL;
    memcpy(&items, items_field, sizeof items);
    items = reallocarray(items, grown, item_size);
    if (items == NULL)
        return th_fail_host_memory();
    memset(items + *capacity * item_size, 0, (grown - *capacity) * item_size);
    memcpy(items_field, &items, sizeof items);
    *capacity = grown;
    return TALLY_OK;
}
