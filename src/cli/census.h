/* One reading of the board, which ps, top and metrics each show in their own way. */
#ifndef TH_CLI_CENSUS_H
#define TH_CLI_CENSUS_H

#include "base/compiler.h"

#include <jansson.h>
#include <stdio.h>

/* The document that `ps --json` prints. NULL, with a message, on failure. */
json_t *th_take_census(void);
void th_write_census_table(FILE *out, const json_t *census);

static inline json_int_t th_number_at(const json_t *object, const char *key) {
    return json_integer_value(json_object_get(object, key));
}

typedef struct th_plain_text {
    char text[1040];
} th_plain_text;

/* A name from the census with each control character written as \xNN, so that a terminal shows it
 * and does not obey it. The text lasts to the end of the calling expression. */
th_plain_text th_plain_text_at(const json_t *object, const char *key);
#define TH_PLAIN(object, key) (th_plain_text_at(object, key).text)

#endif
