#include "ranges.h"

#include "support/check.h"

static uint64_t shared_bytes(range a, range b) {
    const uint64_t start = a.address > b.address ? a.address : b.address;
    const uint64_t a_end = a.address + a.size;
    const uint64_t end = a_end < b.address + b.size ? a_end : b.address + b.size;
    return end > start ? end - start : 0;
}

uint64_t ranges_covered(const ranges *set, range within) {
    uint64_t covered = 0;
    for (size_t i = 0; i < set->count; i++)
        covered += shared_bytes(set->items[i], within);
    return covered;
}

size_t ranges_touching(const ranges *set, range within) {
    size_t count = 0;
    for (size_t i = 0; i < set->count; i++)
        count += shared_bytes(set->items[i], within) > 0;
    return count;
}

int64_t ranges_total(const ranges *set) {
    return (int64_t)ranges_covered(set, (range){0, UINT64_MAX});
}

void ranges_add(ranges *set, range added) {
    require(added.size > 0 && set->count < COUNT_OF(set->items));
    require(ranges_covered(set, added) == 0);
    set->items[set->count++] = added;
}

uint64_t ranges_remove(ranges *set, uint64_t address) {
    size_t at = 0;
    while (at < set->count && set->items[at].address != address)
        at++;
    require(at < set->count);
    const uint64_t size = set->items[at].size;
    set->items[at] = set->items[--set->count];
    return size;
}
