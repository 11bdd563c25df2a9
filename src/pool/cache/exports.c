#include "pool/cache/exports.h"

#include "ipc/exports.h"
#include "pool/cache/pending.h"
#include "pool/core/mapping_table.h"

#include <stdlib.h>
#include <string.h>

static tally_status create(const th_pool *pool, const th_block *block, th_export **created) {
    const th_region *region = block->region;
    const tally_backend *backend = &pool->driver->table;
    if (region->is_segment ? backend->export_segment == NULL : backend->export_extent == NULL) {
        return th_fail(TALLY_ERROR_UNSUPPORTED, "%s cannot export %s", pool->owner.device_name,
                       region->is_segment ? "segments"
                                          : "virtual memory: try the option virtual_memory:False");
    }
    size_t count = 0;
    TH_MAPPINGS_EACH(mapping, region, th_block_span(block))
        count++;
    th_export *self = *created = calloc(1, sizeof *self + count * sizeof(th_shared_extent));
    if (self == NULL)
        return th_fail_host_memory();
    self->entry.key = th_address_of(block);
    self->driver = pool->driver;
    self->memory = region->is_segment ? region->span : (th_span){0};
    TH_MAPPINGS_EACH(mapping, region, th_block_span(block)) {
        self->memory.address =
            self->memory.size == 0 ? mapping->span.address : self->memory.address;
        self->memory.size += mapping->span.size;
        self->extents[self->extent_count++] =
            (th_shared_extent){mapping->extent->handle, mapping->span.size};
    }
    self->offset = block->address - self->memory.address;
    return th_export_add(self);
}

tally_status th_block_export(const th_pool *pool, th_block *block, th_export_name *name) {
    if ((block->flags & TH_BLOCK_IS_WORKSPACE) != 0) {
        return th_fail(TALLY_ERROR_INVALID_ARGUMENT, "%p is a workspace, which cannot be exported",
                       th_pointer_to(block->address));
    }
    if ((block->flags & TH_BLOCK_EXPORTED) == 0) {
        th_export *created = NULL;
        const tally_status status = create(pool, block, &created);
        if (status != TALLY_OK) {
            free(created);
            return status;
        }
        block->flags |= TH_BLOCK_EXPORTED;
    }
    name->key = th_address_of(block);
    memcpy(name->secret, th_export_find(name->key)->secret, sizeof name->secret);
    return TALLY_OK;
}

bool th_export_outlives(th_pool *pool, const th_block *block, uint64_t freed_at) {
    th_export *self = th_export_find(th_address_of(block));
    if (th_export_withdraw_if_unheld(self)) {
        free(self);
        return false;
    }
    self->freed_at = freed_at;
    th_list_append(&pool->cache.freed_exports, &self->link);
    return true;
}

void th_exports_collect(th_pool *pool) {
    TH_LIST_EACH(th_export, self, &pool->cache.freed_exports) {
        if (th_export_withdraw_if_unheld(self)) {
            th_list_remove(&pool->cache.freed_exports, &self->link);
            th_pending_end_wait(pool, th_pointer_to(self->entry.key), self->freed_at);
            free(self);
        }
    }
}
