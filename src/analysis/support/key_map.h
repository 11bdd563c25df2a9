/* A hash table from any 64-bit key to a position in an array. It starts zeroed. */
#ifndef TH_ANALYSIS_KEY_MAP_H
#define TH_ANALYSIS_KEY_MAP_H

#include "base/compiler.h"

#define TH_NOWHERE SIZE_MAX

typedef struct th_key_map {
    struct th_key_map_slot *slots;
    size_t count, capacity;
} th_key_map;

/* TH_NOWHERE if the key was never set. */
size_t th_key_map_get(const th_key_map *map, uint64_t key);
void th_key_map_set(th_key_map *map, uint64_t key, size_t position);
/* Removes the key, and returns what th_key_map_get would have. */
size_t th_key_map_take(th_key_map *map, uint64_t key);
void th_key_map_release(th_key_map *map);

/* A key for any bytes. Different bytes may share one. */
uint64_t th_hash_bytes(const void *bytes, size_t size);

#endif
