#include "base/size_text.h"

#include <inttypes.h>
#include <stdio.h>
#include <strings.h>

static const struct unit {
    const char *name;
    uint64_t bytes;
} UNITS[] = {
    {"PiB", TH_GIB *TH_MIB},
    {"TiB", TH_GIB *TH_KIB},
    {"GiB", TH_GIB},
    {"MiB", TH_MIB},
    {"KiB", TH_KIB},
    {"B", 1},
    {"", 1},
    {"kB", 1000},
    {"MB", 1000000},
    {"GB", 1000000000},
    {"TB", 1000000000000},
    {"PB", 1000000000000000},
};

static bool is_digit(char c) {
    return c >= '0' && c <= '9';
}

/* Integer arithmetic throughout: strtod would depend on the host program's locale. */
bool th_parse_size(const char *text, uint64_t *bytes) {
    if (!is_digit(*text))
        return false;
    uint64_t whole = 0;
    for (; is_digit(*text); text++) {
        if (whole > INT64_MAX / 10)
            return false;
        whole = whole * 10 + (uint64_t)(*text - '0');
    }
    const char *point = text;
    if (*text == '.' && is_digit(text[1]))
        for (text++; is_digit(*text);)
            text++;
    const char *number_end = text;
    while (*text == ' ')
        text++;

    for (const struct unit *unit = UNITS; unit < UNITS + TH_COUNT(UNITS); unit++) {
        if (strcasecmp(text, unit->name) != 0)
            continue;
        if (whole > INT64_MAX / unit->bytes || (unit->bytes == 1 && number_end != point))
            return false;
        uint64_t fraction = 0;
        for (const char *digit = number_end - 1; digit > point; digit--)
            fraction = (fraction + (uint64_t)(*digit - '0') * unit->bytes) / 10;
        *bytes = whole * unit->bytes + fraction;
        return *bytes <= INT64_MAX;
    }
    return false;
}

th_size_text th_format_size(uint64_t bytes) {
    const struct unit *unit = UNITS;
    while (unit->bytes > 1 && bytes < unit->bytes)
        unit++;
    th_size_text size;
    if (unit->bytes <= 1) {
        (void)snprintf(size.text, sizeof size.text, "%" PRIu64 " B", bytes);
        return size;
    }
    uint64_t hundredths =
        bytes / unit->bytes * 100 + (bytes % unit->bytes * 100 + unit->bytes / 2) / unit->bytes;
    (void)snprintf(size.text, sizeof size.text, "%u.%02u %s", (unsigned)(hundredths / 100),
                   (unsigned)(hundredths % 100), unit->name);
    return size;
}
