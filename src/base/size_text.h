/* Sizes as people write and read them. */
#ifndef TH_BASE_SIZE_TEXT_H
#define TH_BASE_SIZE_TEXT_H

#include "base/compiler.h"

/* Reads "4096", "512MiB", "1.5GiB" or "80GB", in any letter case. False for anything else, for a
 * fraction without a unit, and for more than INT64_MAX bytes. */
bool th_parse_size(const char *text, uint64_t *bytes);

typedef struct th_size_text {
    char text[24];
} th_size_text;

/* "640 B" or "1.50 GiB". The text lasts to the end of the calling expression. */
th_size_text th_format_size(uint64_t bytes);
#define TH_SIZE(bytes) (th_format_size((uint64_t)(bytes)).text)

#endif
