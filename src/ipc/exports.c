#include "ipc/exports.h"

#include "base/fork.h"

#include <errno.h>
#include <pthread.h>

#include <string.h>
#include <sys/random.h>

static struct {
    th_lock lock;
    th_fork_guard fork_guard;
    th_lookup exports;
} table;

tally_status th_fill_with_secret(void *bytes, size_t size) {
    return getrandom(bytes, size, 0) == (ssize_t)size
               ? TALLY_OK
               : th_fail(TALLY_ERROR_UNSUPPORTED, "cannot export: getrandom: %s", strerror(errno));
}

static th_entry **slot_of(uint64_t key) {
    return th_lookup_slot(&table.exports, key);
}

static void guard_table(void) {
    th_fork_guard_add(&table.fork_guard, &table.lock, TH_RANK_LEDGER, NULL);
}

void th_exports_prepare(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    (void)pthread_once(&once, guard_table);
}

static tally_status add(th_export *self) {
    TH_TRY(th_lookup_reserve(&table.exports));
    th_lookup_insert(&table.exports, &self->entry);
    return TALLY_OK;
}

tally_status th_export_add(th_export *self) {
    TH_TRY(th_fill_with_secret(self->secret, sizeof self->secret));
    th_lock_acquire(&table.lock);
    const tally_status status = add(self);
    th_lock_release(&table.lock);
    return status;
}

th_export *th_export_find(uint64_t key) {
    th_lock_acquire(&table.lock);
    th_export *self = (th_export *)*slot_of(key);
    th_lock_release(&table.lock);
    return self;
}

bool th_export_withdraw_if_unheld(th_export *self) {
    th_lock_acquire(&table.lock);
    const bool is_unheld = self->importers == 0;
    if (is_unheld)
        th_lookup_remove_entry(&table.exports, &self->entry);
    th_lock_release(&table.lock);
    return is_unheld;
}

tally_status th_export_hold(const th_export_name *name, th_export **held) {
    th_lock_acquire(&table.lock);
    th_export *self = *held = (th_export *)*slot_of(name->key);
    const bool is_found = self != NULL && ((self->secret[0] ^ name->secret[0]) |
                                           (self->secret[1] ^ name->secret[1])) == 0;
    if (is_found)
        self->importers++;
    th_lock_release(&table.lock);
    return is_found ? TALLY_OK
                    : th_fail(TALLY_ERROR_UNKNOWN_POINTER, "the exporter has freed the block");
}

void th_export_drop(th_export *held) {
    th_lock_acquire(&table.lock);
    held->importers--;
    th_lock_release(&table.lock);
}

tally_status th_export_describe(const th_export *held, th_export_answer *answer) {
    memcpy(answer->backend, held->driver->name, sizeof answer->backend);
    answer->size = held->memory.size;
    answer->offset = held->offset;
    answer->extent_count = held->extent_count;
    return held->extent_count == 0
               ? TH_DRIVER_CALL(held->driver, export_segment, held->memory.address, answer->segment)
               : TALLY_OK;
}

tally_status th_export_extent(const th_export *held, uint64_t index, th_export_answer *answer,
                              int *descriptor) {
    if (index >= held->extent_count)
        return th_fail(TALLY_ERROR_INVALID_ARGUMENT, "the block has no such extent");
    answer->size = held->extents[index].size;
    return TH_DRIVER_CALL(held->driver, export_extent, held->extents[index].handle, descriptor);
}
