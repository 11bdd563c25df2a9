/* Plain data, as a pickle or JSON holds it. Containers live in a th_bump and may be shared, or even
 * hold themselves, so walk them only to a fixed depth. */
#ifndef TH_ANALYSIS_VALUE_H
#define TH_ANALYSIS_VALUE_H

#include "analysis/support/memory.h"
#include "analysis/support/text.h"

typedef enum th_value_kind {
    TH_VALUE_NONE,     /* also a key that is absent */
    TH_VALUE_NATURAL,  /* a whole number from 0 to 2^64 - 1 */
    TH_VALUE_NEGATIVE, /* a whole number below 0, in two's complement */
    TH_VALUE_TEXT,
    TH_VALUE_LIST, /* also tuples and sets */
    TH_VALUE_DICT,
    TH_VALUE_TRUE,
    TH_VALUE_OTHER /* false, bytes, fractions and wider numbers, which no reader needs */
} th_value_kind;

typedef struct th_value {
    th_value_kind kind;
    uint32_t text_size;
    union {
        uint64_t number;
        const char *text;
        struct th_container *container;
    };
} th_value;

typedef struct th_container {
    th_value *items;
    th_value *keys; /* of a dict */
    uint32_t count, capacity;
} th_container;

/* Where containers live. A snapshot repeats the same keys and the same lists of frames many times
 * over, so containers share such arrays until one of them grows. It starts zeroed. */
typedef struct th_values {
    th_bump bump;
    struct th_shared_array *recent;
} th_values;

void th_values_release(th_values *values);

th_value th_value_of_integer(int64_t number);
/* A whole number where the double is exactly one. */
th_value th_value_of_double(double number);
/* Borrows the text. */
th_value th_value_of_text(th_slice text);
th_value th_value_new_container(th_values *values, th_value_kind kind);
/* A dict takes keys and values in turn. False if the container would exceed 2^31 items. */
bool th_value_extend(th_values *values, th_value container, const th_value *items, size_t count);

/* The number of items in a list, and 0 for any other value. */
size_t th_value_length(th_value value);
/* An empty slice for what is not text. */
th_slice th_value_text(th_value value);
/* TH_VALUE_NONE if the key is absent or `dict` is no dict. The cost is linear in the keys. */
th_value th_value_get(th_value dict, const char *key);

#endif
