#include "pool/exports.h"

#include "pool/blocks.h"
#include "pool/operations.h"
#include "pool/pending.h"

#include <errno.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>

typedef struct shared_extent {
    uint64_t handle, size;
} shared_extent;

/* What lies under a block cannot change while it is live or pending, so this is a copy. */
struct th_export {
    th_entry entry; /* under the address of the block's record */
    uint64_t secret[2];
    uint64_t importers; /* under the table's lock */
    th_link link;       /* in the pool's list, once the block is freed */
    uint64_t freed_at;
    const th_driver *driver;
    th_span memory; /* the segment, or the mappings that the block touches */
    uint64_t offset;
    size_t extent_count;
    shared_extent extents[];
};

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

static tally_status create(const th_pool *pool, const th_block *block, th_export **created) {
    const th_region *region = block->region;
    const tally_backend *backend = &pool->driver->table;
    if (region->is_segment ? backend->export_segment == NULL : backend->export_extent == NULL) {
        return th_fail(TALLY_ERROR_UNSUPPORTED, "%s cannot export %s", pool->owner.device_name,
                       region->is_segment ? "segments"
                                          : "virtual memory: try the option virtual_memory:False");
    }
    size_t count = 0;
    TH_SPANS_EACH(th_mapping, mapping, &region->mappings, th_block_span(block)) {
        count++;
    }
    th_export *self = *created = calloc(1, sizeof *self + count * sizeof(shared_extent));
    if (self == NULL) {
        return th_fail_host_memory();
    }
    self->entry.key = th_address_of(block);
    self->driver = pool->driver;
    self->memory = region->is_segment ? region->span : (th_span){0};
    TH_SPANS_EACH(th_mapping, mapping, &region->mappings, th_block_span(block)) {
        self->memory.address =
            self->memory.size == 0 ? mapping->span.address : self->memory.address;
        self->memory.size += mapping->span.size;
        self->extents[self->extent_count++] =
            (shared_extent){mapping->extent->handle, mapping->span.size};
    }
    self->offset = block->address - self->memory.address;
    return th_fill_with_secret(self->secret, sizeof self->secret);
}

static tally_status enrol(const th_pool *pool, th_block *block, th_export_name *name) {
    name->key = th_address_of(block);
    if ((block->duties & TH_DUTY_EXPORTED) == 0) {
        TH_TRY(table.exports.buckets == NULL ? th_lookup_init(&table.exports) : TALLY_OK);
        TH_TRY(th_lookup_reserve(&table.exports));
        th_export *created = NULL;
        const tally_status status = create(pool, block, &created);
        if (status != TALLY_OK) {
            free(created);
            return status;
        }
        th_lookup_insert(&table.exports, &created->entry);
        block->duties |= TH_DUTY_EXPORTED;
    }
    memcpy(name->secret, ((th_export *)*slot_of(name->key))->secret, sizeof name->secret);
    return TALLY_OK;
}

static tally_status export_block(th_pool *pool, void *pointer, th_export_name *name) {
    th_block *block = NULL;
    TH_TRY(th_block_find(pool, pointer, &block));
    if ((block->duties & TH_DUTY_WORKSPACE) != 0) {
        return th_fail(TALLY_ERROR_INVALID_ARGUMENT, "%p is a workspace, which cannot be exported",
                       pointer);
    }
    th_lock_acquire(&table.lock);
    const tally_status status = enrol(pool, block, name);
    th_lock_release(&table.lock);
    return status;
}

static void guard_table(void) {
    th_fork_guard_add(&table.fork_guard, &table.lock, TH_RANK_LEDGER, NULL);
}

tally_status tally_ipc_export(tally_allocator *allocator, void *pointer, tally_ipc_handle *handle) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    if (handle == NULL) {
        return th_fail_null("handle");
    }
    (void)pthread_once(&once, guard_table);
    void *block = th_pointer_beneath(allocator, pointer);
    th_export_handle made = {.magic = TH_EXPORT_MAGIC,
                             .lead = th_address_of(pointer) - th_address_of(block)};
    th_pool *pool = NULL;
    TH_TRY(th_pool_enter(allocator, __func__, &pool));
    TH_TRY(th_pool_unlock(pool, export_block(pool, block, &made.name)));
    TH_TRY(th_export_server_start(&made.channel));
    *handle = (tally_ipc_handle){{0}};
    memcpy(handle->bytes, &made, sizeof made);
    return TALLY_OK;
}

/* After this, no importer can find it. */
static bool withdraw_if_unheld(th_export *self) {
    th_lock_acquire(&table.lock);
    const bool is_unheld = self->importers == 0;
    if (is_unheld) {
        th_lookup_remove(&table.exports, slot_of(self->entry.key));
    }
    th_lock_release(&table.lock);
    return is_unheld;
}

bool th_export_outlives(th_pool *pool, const th_block *block, uint64_t freed_at) {
    th_lock_acquire(&table.lock);
    th_export *self = (th_export *)*slot_of(th_address_of(block));
    th_lock_release(&table.lock);
    if (withdraw_if_unheld(self)) {
        free(self);
        return false;
    }
    self->freed_at = freed_at;
    th_list_append(&pool->freed_exports, &self->link);
    return true;
}

void th_exports_collect(th_pool *pool) {
    TH_LIST_EACH(th_export, self, &pool->freed_exports) {
        if (withdraw_if_unheld(self)) {
            th_list_remove(&pool->freed_exports, &self->link);
            th_pending_end_wait(pool, th_pointer_to(self->entry.key), self->freed_at);
            free(self);
        }
    }
}

tally_status th_export_hold(const th_export_name *name, th_export **held) {
    th_lock_acquire(&table.lock);
    th_export *self = *held = (th_export *)*slot_of(name->key);
    const bool is_found = self != NULL && ((self->secret[0] ^ name->secret[0]) |
                                           (self->secret[1] ^ name->secret[1])) == 0;
    if (is_found) {
        self->importers++;
    }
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
    if (index >= held->extent_count) {
        return th_fail(TALLY_ERROR_INVALID_ARGUMENT, "the block has no such extent");
    }
    answer->size = held->extents[index].size;
    return TH_DRIVER_CALL(held->driver, export_extent, held->extents[index].handle, descriptor);
}
