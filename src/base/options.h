/* Options written "key:value,key:value". */
#ifndef TH_BASE_OPTIONS_H
#define TH_BASE_OPTIONS_H

#include "base/status.h"

/* The value of a bound that is "none". */
#define TH_NO_BOUND UINT64_MAX

enum { TH_OPTION_NAME_SIZE = 48 };

typedef enum th_option_type {
    TH_OPTION_SIZE,  /* uint64_t */
    TH_OPTION_BOUND, /* uint64_t: a size, or "none" */
    TH_OPTION_COUNT, /* uint64_t */
    TH_OPTION_FLAG,  /* bool */
    TH_OPTION_NAME   /* char[TH_OPTION_NAME_SIZE] */
} th_option_type;

/* A table of these ends with a NULL key. */
typedef struct th_option {
    const char *key;
    th_option_type type;
    size_t offset;
} th_option;

/* Stores each option at its offset in `target`, which is partly written if the call fails. `text`
 * may be NULL. `source` names it in messages. */
tally_status th_options_parse(const char *text, const char *source, const th_option *table,
                              void *target);

#endif
