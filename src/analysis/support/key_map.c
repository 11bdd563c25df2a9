#include "analysis/support/key_map.h"

#include "analysis/support/memory.h"

#include <stdlib.h>
#include <string.h>

#define GOLDEN_RATIO UINT64_C(0x9e3779b97f4a7c15)

struct th_key_map_slot {
    uint64_t key;
    size_t ordinal; /* the position plus one, so that zero means empty */
};

/* The product's top bits depend on all of the key: addresses end in many zeros. */
static size_t home_of(const th_key_map *map, uint64_t key) {
    uint64_t mixed = key * GOLDEN_RATIO;
    return (mixed ^ mixed >> 32) * GOLDEN_RATIO >> (__builtin_clzll(map->capacity) + 1);
}

static struct th_key_map_slot *slot_for(const th_key_map *map, uint64_t key) {
    size_t at = home_of(map, key);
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

size_t th_key_map_take(th_key_map *map, uint64_t key) {
    struct th_key_map_slot *slot = map->count ? slot_for(map, key) : NULL;
    if (!slot || !slot->ordinal)
        return TH_NOWHERE;
    size_t position = slot->ordinal - 1, mask = map->capacity - 1;
    size_t hole = (size_t)(slot - map->slots);
    /* Later keys move back into the hole, unless that would put them before their home. */
    for (size_t at = (hole + 1) & mask; map->slots[at].ordinal; at = (at + 1) & mask) {
        if (((at - home_of(map, map->slots[at].key)) & mask) >= ((at - hole) & mask)) {
            map->slots[hole] = map->slots[at];
            hole = at;
        }
    }
    map->slots[hole].ordinal = 0;
    map->count--;
    return position;
}

uint64_t th_hash_bytes(const void *bytes, size_t size) {
    const char *next = bytes;
    uint64_t hash = size, word = 0;
    for (; size >= sizeof word; size -= sizeof word, next += sizeof word) {
        memcpy(&word, next, sizeof word);
        hash = ((hash << 23 | hash >> 41) ^ word) * GOLDEN_RATIO;
    }
    memcpy(&word, next, size);
    hash = (hash ^ word ^ hash >> 32) * GOLDEN_RATIO;
    return hash ^ hash >> 32;
}
