/* Another allocator's memory, as its observer reports it. It is counted beside a pool's own, under
 * that pool's lock, and has an emitter and a term of its own. */
#ifndef TH_POOL_ACCOUNT_OBSERVED_H
#define TH_POOL_ACCOUNT_OBSERVED_H

#include "pool/core/state.h"

typedef struct th_observed_block {
    th_entry entry;
    uint64_t size, requested;
    tally_stream stream;
    tally_private_pool private_pool;
    uint32_t tag, generation;
    th_size_class size_class;
    bool is_pending;
} th_observed_block;

struct tally_observer {
    th_link link;
    th_pool *pool;
    _Atomic bool wants_sites; /* read before the lock is taken */
    th_lookup blocks;
    th_records spare_blocks;
    th_spans ranges;
    uint64_t reported;  /* from the driver, as far as the allocator has said */
    uint64_t held;      /* allocated + pending */
    uint64_t committed; /* the larger of those two */
    uint64_t inherited; /* of `committed`, from before a fork */
    uint32_t generation;
    th_live live;
    th_emitter emitter;
    char name[sizeof((tally_term *)0)->name];
};

/* The observer's `pool` and `name` are set before it joins, and it is cleared before it leaves. */
tally_status th_observed_join(tally_observer *observer);
void th_observed_leave(tally_observer *observer);
tally_status th_observed_take(tally_observer *observer, const tally_event *event);
/* NULL unless an observer of the pool has a live block there. */
th_observed_block *th_observed_find(th_pool *pool, uint64_t address, tally_observer **owner);
void th_observed_retag(tally_observer *observer, th_observed_block *block, uint32_t tag);
/* Frees all of an observer's blocks, and releases its memory. */
void th_observed_clear(tally_observer *observer);
/* In a forked child: marks all that the observers hold so far as the parent's. */
void th_observed_inherit(th_pool *pool);
void th_observed_describe(th_emitter *emitter, const th_sink *sink);
/* The sink by which the pool's own events reach the combined books. */
void th_observed_count_own(void *pool, const tally_event *event);

typedef struct th_observed_totals {
    uint64_t blocks, requested, allocated, pending, committed;
    uint64_t untagged_blocks, untagged_bytes;
} th_observed_totals;

/* Sums the records of all of the pool's observers, for tally_verify. */
th_observed_totals th_observed_recount(const th_pool *pool);

#endif
