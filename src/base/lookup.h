/* Finds a record by its exact address in constant time: a hash table chained through the records.
 */
#ifndef TH_BASE_LOOKUP_H
#define TH_BASE_LOOKUP_H

#include "base/status.h"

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
/* Makes sure that the next insertion has room. */
tally_status th_lookup_reserve(th_lookup *lookup);
uint64_t th_lookup_count(const th_lookup *lookup);

TH_INLINE uint64_t th_scatter(uint64_t value) {
    return value * UINT64_C(0x9E3779B97F4A7C15);
}

/* Aligned addresses end in zeros, which would leave only the multiplier's weaker low bits. */
TH_INLINE th_entry **th_lookup_bucket(const th_lookup *lookup, uint64_t key) {
    return &lookup->buckets[th_scatter(key ^ (key >> 15)) >> lookup->shift];
}

/* The slot that points to the entry, or that holds NULL if there is none. */
TH_INLINE th_entry **th_lookup_slot(const th_lookup *lookup, uint64_t key) {
    th_entry **slot = th_lookup_bucket(lookup, key);
    while (*slot != NULL && (*slot)->key != key) {
        slot = &(*slot)->next;
    }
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

/* The entry must be in the table. */
TH_INLINE void th_lookup_remove_entry(th_lookup *lookup, const th_entry *entry) {
    th_entry **slot = th_lookup_bucket(lookup, entry->key);
    while (*slot != entry) {
        slot = &(*slot)->next;
    }
    th_lookup_remove(lookup, slot);
}

#endif
