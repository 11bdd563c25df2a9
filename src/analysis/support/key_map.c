#include "analysis/support/key_map.h"

typedef struct pair {
    th_entry entry;
    size_t position;
} pair;

static th_entry **find(const th_key_map *map, uint64_t key) {
    th_entry **slot = map->count ? th_lookup_slot(&map->lookup, key) : NULL;
    return slot && *slot ? slot : NULL;
}

size_t th_key_map_get(const th_key_map *map, uint64_t key) {
    th_entry **slot = find(map, key);
    return slot ? ((pair *)*slot)->position : TH_NOWHERE;
}

static th_entry *add(th_key_map *map, uint64_t key) {
    if (!map->lookup.room && !th_lookup_grow(&map->lookup))
        th_run_out_of_memory();
    th_entry *entry = map->spare ? map->spare : th_bump_take(&map->pairs, sizeof(pair));
    map->spare = map->spare ? entry->next : NULL;
    entry->key = key;
    th_lookup_insert(&map->lookup, entry);
    map->count++;
    return entry;
}

void th_key_map_set(th_key_map *map, uint64_t key, size_t position) {
    th_entry **slot = find(map, key);
    ((pair *)(slot ? *slot : add(map, key)))->position = position;
}

size_t th_key_map_take(th_key_map *map, uint64_t key) {
    th_entry **slot = find(map, key);
    if (!slot)
        return TH_NOWHERE;
    th_entry *entry = *slot;
    th_lookup_remove(&map->lookup, slot);
    entry->next = map->spare;
    map->spare = entry;
    map->count--;
    return ((pair *)entry)->position;
}

void th_key_map_release(th_key_map *map) {
    free((void *)map->lookup.buckets);
    th_bump_release(&map->pairs);
    *map = (th_key_map){0};
}

size_t th_count_of(const th_key_map *counts, uint64_t key) {
    size_t count = th_key_map_get(counts, key);
    return count == TH_NOWHERE ? 0 : count;
}

size_t th_count_up(th_key_map *counts, uint64_t key) {
    size_t count = th_count_of(counts, key) + 1;
    th_key_map_set(counts, key, count);
    return count;
}
