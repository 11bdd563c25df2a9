/* A plain set of address ranges that refuses overlaps. Any misuse aborts, so it suits callbacks. */
#ifndef TESTS_OBSERVE_RANGES_H
#define TESTS_OBSERVE_RANGES_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct range {
    uint64_t address, size;
} range;

typedef struct ranges {
    size_t count;
    range items[1024];
} ranges;

void ranges_add(ranges *set, range added);
/* Removes the range that starts there, and returns its size. */
uint64_t ranges_remove(ranges *set, uint64_t address);
/* How many bytes of `within` the set covers, and with how many of its ranges. */
uint64_t ranges_covered(const ranges *set, range within);
size_t ranges_touching(const ranges *set, range within);
int64_t ranges_total(const ranges *set);

#endif
