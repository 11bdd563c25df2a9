#include "analysis/model/ranges.h"

#include <string.h>

static uint64_t end_of(const th_range *range) {
    return range->address + range->size;
}

static size_t first_ending_after(const th_ranges *ranges, uint64_t address) {
    size_t low = 0, high = ranges->count;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (end_of(&ranges->items[middle]) > address)
            high = middle;
        else
            low = middle + 1;
    }
    return low;
}

static void splice(th_ranges *ranges, size_t from, size_t to, const th_range *by, size_t count) {
    if (from == to && !count)
        return;
    size_t total = ranges->count - (to - from) + count;
    ranges->items = th_make_room(ranges->items, &ranges->capacity, total, sizeof *by);
    memmove(ranges->items + from + count, ranges->items + to, (ranges->count - to) * sizeof *by);
    memcpy(ranges->items + from, by, count * sizeof *by);
    ranges->count = total;
}

void th_ranges_remove(th_ranges *ranges, uint64_t address, uint64_t size) {
    uint64_t end = address + th_min(size, UINT64_MAX - address);
    size_t from = first_ending_after(ranges, address), to = from, kept = 0;
    while (to < ranges->count && ranges->items[to].address < end)
        to++;
    if (from == to || !size)
        return;
    th_range rests[2], head = ranges->items[from], tail = ranges->items[to - 1];
    if (head.address < address) {
        head.size = address - head.address;
        rests[kept++] = head;
    }
    if (end_of(&tail) > end) {
        tail.size = end_of(&tail) - end;
        tail.address = end;
        rests[kept++] = tail;
    }
    splice(ranges, from, to, rests, kept);
}

static bool joins(const th_range *low, const th_range *high) {
    return low->is_mapped && high->is_mapped && end_of(low) == high->address &&
           low->private_pool == high->private_pool;
}

void th_ranges_add(th_ranges *ranges, th_range range) {
    range.size = th_min(range.size, UINT64_MAX - range.address);
    if (!range.size)
        return;
    th_ranges_remove(ranges, range.address, range.size);
    size_t from = first_ending_after(ranges, range.address), to = from;
    if (to < ranges->count && joins(&range, &ranges->items[to]))
        range.size += ranges->items[to++].size;
    if (from && joins(&ranges->items[from - 1], &range)) {
        range.address = ranges->items[--from].address;
        range.size += ranges->items[from].size;
    }
    splice(ranges, from, to, &range, 1);
}

const th_range *th_ranges_find(const th_ranges *ranges, uint64_t address) {
    size_t at = first_ending_after(ranges, address);
    return at < ranges->count && ranges->items[at].address <= address ? &ranges->items[at] : NULL;
}

uint16_t th_number_private_pool(th_key_map *numbers, uint64_t name) {
    if (!name)
        return 0;
    if (th_key_map_get(numbers, name) == TH_NOWHERE)
        th_key_map_set(numbers, name, numbers->count % UINT16_MAX);
    return (uint16_t)(th_key_map_get(numbers, name) + 1);
}
