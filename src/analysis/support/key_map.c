#include "analysis/support/key_map.h"

#include "analysis/support/memory.h"

#include <stdlib.h>

struct th_key_map_slot {
    uint64_t key;
    size_t ordinal; /* the position plus one, so that zero means empty */
};

static struct th_key_map_slot *slot_for(const th_key_map *map, uint64_t key) {
    /* The product's top bits depend on all of the key: addresses end in many zeros. */
    size_t at = key * UINT64_C(0x9e3779b97f4a7c15) >> (__builtin_clzll(map->capacity) + 1);
    while (map->slots[at].ordinal && map->slots[at].key != key)
        at = (at + 1) & (map->capacity - 1);
    return &map->slots[at];
}

static void grow(th_key_map *map) {
    th_key_map old = *map;
    map->capacity = th_max(64, old.capacity * 2);
    map->slots = th_zeroed(map->capacity, sizeof *map->slots);
    for (size_t i = 0; i < old.capacity; i++)
        if (old.slots[i].ordinal)
            *slot_for(map, old.slots[i].key) = old.slots[i];
    free(old.slots);
}

size_t th_key_map_get(const th_key_map *map, uint64_t key) {
    return map->count ? slot_for(map, key)->ordinal - 1 : TH_NOWHERE;
}

void th_key_map_set(th_key_map *map, uint64_t key, size_t position) {
    if (map->count >= map->capacity / 2)
        grow(map);
    struct th_key_map_slot *slot = slot_for(map, key);
    map->count += !slot->ordinal;
    *slot = (struct th_key_map_slot){key, position + 1};
}

void th_key_map_release(th_key_map *map) {
    free(map->slots);
    *map = (th_key_map){0};
}
