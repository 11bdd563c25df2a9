/* A hash table that finds a record by its exact address. It is chained through the records. */
#ifndef TH_BASE_LOOKUP_H
#define TH_BASE_LOOKUP_H

#include "base/status.h"

#include <stdlib.h>
#include <string.h>

typedef struct th_entry {
    uint64_t key;
    struct th_entry *next;
} th_entry;

typedef struct th_lookup {
    th_entry **buckets;
    uint64_t room; /* insertions left before the table must grow */
    unsigned shift;
} th_lookup;

tally_status th_lookup_init(th_lookup *lookup);
void th_lookup_destroy(th_lookup *lookup);
/* Makes sure that the next insertion has room. It also starts a table that is all zero. */
tally_status th_lookup_reserve(th_lookup *lookup);
uint64_t th_lookup_count(const th_lookup *lookup);

TH_INLINE uint64_t th_scatter(uint64_t value) {
    return value * UINT64_C(0x9E3779B97F4A7C15);
}

/* A key for any bytes. Different bytes may share one. */
static inline uint64_t th_hash_bytes(const void *bytes, size_t size) {
    const unsigned char *next = (const unsigned char *)bytes;
    uint64_t hash = size;
    uint64_t word = 0;
    for (; size >= sizeof word; next += sizeof word, size -= sizeof word) {
        memcpy(&word, next, sizeof word);
        hash = th_scatter(hash ^ word);
        hash ^= hash >> 32;
    }
    for (word = 0; size > 0; size--)
        word = word << 8 | next[size - 1];
    hash = th_scatter(hash ^ word);
    return hash ^ hash >> 32;
}

/* Aligned addresses end in zeros, which would leave only the multiplier's weaker low bits. */
TH_INLINE th_entry **th_lookup_bucket(const th_lookup *lookup, uint64_t key) {
    return &lookup->buckets[th_scatter(key ^ (key >> 15)) >> lookup->shift];
}

/* The slot that points to the entry, or that holds NULL if there is none. */
TH_INLINE th_entry **th_lookup_slot(const th_lookup *lookup, uint64_t key) {
    th_entry **slot = th_lookup_bucket(lookup, key);
    while (*slot != NULL && (*slot)->key != key)
        slot = &(*slot)->next;
    return slot;
}

TH_INLINE void th_lookup_insert(th_lookup *lookup, th_entry *entry) {
    th_entry **bucket = th_lookup_bucket(lookup, entry->key);
    entry->next = *bucket;
    *bucket = entry;
    lookup->room--;
}

TH_INLINE void th_lookup_remove(th_lookup *lookup, th_entry **slot) {
    *slot = (*slot)->next;
    lookup->room++;
}

TH_INLINE uint64_t th_lookup_bucket_count(const th_lookup *lookup) {
    return lookup->buckets != NULL ? UINT64_C(1) << (64 - lookup->shift) : 0;
}

/* A small table is kept sparser: it costs little, and each collision is a mispredicted branch. */
TH_INLINE uint64_t th_lookup_entry_limit(const th_lookup *lookup) {
    const uint64_t buckets = th_lookup_bucket_count(lookup);
    return buckets <= 1 << 14 ? buckets / 8 : buckets / 2;
}

/* Doubles the table, or starts a zeroed one. It sets no error message, so that the analyses, which
 * lie outside the library, can share it. */
static inline bool th_lookup_grow(th_lookup *lookup) {
    enum { FIRST_BITS = 10 };
    th_lookup grown = {.shift = lookup->buckets != NULL ? lookup->shift - 1 : 64 - FIRST_BITS};
    grown.buckets = (th_entry **)calloc(UINT64_C(1) << (64 - grown.shift), sizeof(th_entry *));
    if (grown.buckets == NULL)
        return false;
    grown.room = th_lookup_entry_limit(&grown);
    for (uint64_t i = 0; i < th_lookup_bucket_count(lookup); i++) {
        while (lookup->buckets[i] != NULL) {
            th_entry *entry = lookup->buckets[i];
            lookup->buckets[i] = entry->next;
            th_lookup_insert(&grown, entry);
        }
    }
    free((void *)lookup->buckets);
    *lookup = grown;
    return true;
}

/* The entry must be in the table. */
TH_INLINE void th_lookup_remove_entry(th_lookup *lookup, const th_entry *entry) {
    th_entry **slot = th_lookup_bucket(lookup, entry->key);
    while (*slot != entry)
        slot = &(*slot)->next;
    th_lookup_remove(lookup, slot);
}

#endif
