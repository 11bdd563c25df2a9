#include "check.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

void check_status(tally_status expected, tally_status actual, const char *call, const char *file,
                  int line) {
    if (actual == expected)
        return;
    const char *reason = actual == TALLY_OK ? "no error" : tally_last_error();
    print_error("%s gave %s (%s), not %s\n", call, tally_status_name(actual), reason,
                tally_status_name(expected));
    _fail(file, line);
}

void check_contains(const char *text, const char *part, const char *file, int line) {
    if (strstr(text, part))
        return;
    print_error("\"%s\" does not contain \"%s\"\n", text, part);
    _fail(file, line);
}

void check_between(int64_t value, int64_t low, int64_t high, const char *expression,
                   const char *file, int line) {
    if (value >= low && value <= high)
        return;
    if (low == high)
        print_error("%s is %" PRId64 ", not %" PRId64 "\n", expression, value, low);
    else
        print_error("%s is %" PRId64 ", not from %" PRId64 " to %" PRId64 "\n", expression, value,
                    low, high);
    _fail(file, line);
}

void check_is(int64_t value, int64_t expected, const char *expression, const char *file, int line) {
    check_between(value, expected, expected, expression, file, line);
}

static void check_same_gauge(tally_gauge actual, tally_gauge expected, const char *quantity,
                             const char *blocks, const char *file, int line) {
    if (memcmp(&actual, &expected, sizeof actual) != 0)
        print_error("in %s.%s: ", quantity, blocks);
    check_is(actual.current, expected.current, "current", file, line);
    check_is(actual.peak, expected.peak, "peak", file, line);
    check_is(actual.added, expected.added, "added", file, line);
    check_is(actual.removed, expected.removed, "removed", file, line);
}

static void check_same_quantity(tally_quantity actual, tally_quantity expected, const char *name,
                                const char *file, int line) {
    check_same_gauge(actual.all, expected.all, name, "all", file, line);
    check_same_gauge(actual.small, expected.small, name, "small", file, line);
    check_same_gauge(actual.large, expected.large, name, "large", file, line);
}

void check_same_stats(tally_stats actual, tally_stats expected, const char *file, int line) {
#define SAME_QUANTITY(field) check_same_quantity(actual.field, expected.field, #field, file, line)
#define SAME_COUNT(field) check_is(actual.field, expected.field, #field, file, line)
    SAME_QUANTITY(blocks);
    SAME_QUANTITY(requested);
    SAME_QUANTITY(allocated);
    SAME_QUANTITY(pending);
    SAME_QUANTITY(cached);
    SAME_QUANTITY(committed);
    SAME_COUNT(num_allocs);
    SAME_COUNT(num_frees);
    SAME_COUNT(num_cache_hits);
    SAME_COUNT(num_driver_allocs);
    SAME_COUNT(num_driver_frees);
    SAME_COUNT(num_retries);
    SAME_COUNT(num_ooms);
}

void check_abort(const char *condition, const char *file, int line) {
    fprintf(stderr, "%s:%d: failed: %s (last error: %s)\n", file, line, condition,
            tally_last_error());
    abort();
}
