#include "wrap/owners.h"

#include "base/fork.h"
#include "base/records.h"

#include <pthread.h>

_Atomic uint64_t th_tracker_count;

static th_lock lock;
static th_lookup table;
static th_records records;
static uint64_t last_serial;

static void guard_lock(void) {
    static th_fork_guard guard;
    th_fork_guard_add(&guard, &lock, TH_RANK_WRAPPER, NULL);
}

void th_owners_prepare(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    (void)pthread_once(&once, guard_lock);
}

void th_owners_lock(void) {
    th_lock_acquire(&lock);
}

void th_owners_unlock(void) {
    th_lock_release(&lock);
}

static th_ownership *record_of(th_entry *entry) {
    return TH_CONTAINER(entry, th_ownership, entry);
}

tally_status th_owners_add(th_tracker *owner, const void *pointer, uint64_t size,
                           tally_stream stream) {
    TH_TRY(th_lookup_reserve(&table));
    TH_TRY(th_records_reserve(&records, sizeof(th_ownership), 1));
    th_ownership *record = th_records_take(&records);
    *record = (th_ownership){.entry.key = th_address_of(pointer),
                             .owner = owner,
                             .size = size,
                             .stream = stream,
                             .serial = ++last_serial};
    th_lookup_insert(&table, &record->entry);
    return TALLY_OK;
}

void th_owners_remove(th_ownership *record) {
    th_lookup_remove_entry(&table, &record->entry);
    th_records_give(&records, record);
}

static th_entry *first_in_bucket(uint64_t key) {
    return table.buckets != NULL ? *th_lookup_bucket(&table, key) : NULL;
}

th_ownership *th_owners_find(const th_tracker *owner, const void *pointer) {
    const uint64_t key = th_address_of(pointer);
    th_ownership *latest = NULL;
    for (th_entry *entry = first_in_bucket(key); entry != NULL; entry = entry->next) {
        th_ownership *record = record_of(entry);
        if (entry->key == key && !record->is_leaving && (owner == NULL || record->owner == owner) &&
            (latest == NULL || record->serial > latest->serial))
            latest = record;
    }
    return latest;
}

void th_owners_recount(const th_tracker *owner, uint64_t *blocks, uint64_t *bytes) {
    for (uint64_t i = 0; i < th_lookup_bucket_count(&table); i++) {
        for (th_entry *entry = table.buckets[i]; entry != NULL; entry = entry->next) {
            if (record_of(entry)->owner == owner) {
                *blocks += 1;
                *bytes += record_of(entry)->size;
            }
        }
    }
}

tally_allocator *th_outermost_tracker(const void *pointer, uint64_t *size) {
    th_owners_lock();
    const th_ownership *record = th_owners_find(NULL, pointer);
    tally_allocator *outermost = record != NULL ? &record->owner->allocator : NULL;
    *size = record != NULL ? record->size : 0;
    th_owners_unlock();
    return outermost;
}

void th_holders_add(th_holders *holders, th_pool *pool) {
    if (pool == NULL || pool == holders->first)
        return;
    const char *device = th_pool_owner_of(pool)->device_name;
    if (holders->first != NULL) {
        holders->other_device = device;
    } else {
        holders->first = pool;
        holders->device = device;
    }
}

tally_allocator *th_holders_add_tracked(th_holders *holders) {
    const uint64_t key = th_address_of(holders->pointer);
    th_owners_lock();
    for (th_entry *entry = first_in_bucket(key); entry != NULL; entry = entry->next)
        if (entry->key == key && !record_of(entry)->is_leaving)
            th_holders_add(holders, th_pool_beneath(&record_of(entry)->owner->allocator));
    const th_ownership *record = th_owners_find(NULL, holders->pointer);
    tally_allocator *outermost = record != NULL ? &record->owner->allocator : NULL;
    th_owners_unlock();
    return outermost;
}
