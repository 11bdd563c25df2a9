/* A map from any 64-bit key to a position in an array, on the library's hash table. A zeroed map is
 * empty. */
#ifndef TH_ANALYSIS_KEY_MAP_H
#define TH_ANALYSIS_KEY_MAP_H

#include "analysis/support/memory.h"
#include "base/lookup.h"

#define TH_NOWHERE SIZE_MAX

typedef struct th_key_map {
    th_lookup lookup;
    th_bump pairs;
    th_entry *spare; /* pairs that were taken out */
    size_t count;
} th_key_map;

/* TH_NOWHERE if the key was never set. */
size_t th_key_map_get(const th_key_map *map, uint64_t key);
void th_key_map_set(th_key_map *map, uint64_t key, size_t position);
/* Removes the key, and returns what th_key_map_get would have. */
size_t th_key_map_take(th_key_map *map, uint64_t key);
void th_key_map_release(th_key_map *map);

/* A map can also count how often each key was met. A key that was never met has the count 0. */
size_t th_count_of(const th_key_map *counts, uint64_t key);
/* Returns the new count. */
size_t th_count_up(th_key_map *counts, uint64_t key);

#endif
