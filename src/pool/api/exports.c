/* The public call that shares a block with other processes. */
#include "ipc/exports.h"
#include "ipc/server.h"
#include "pool/api/enter.h"
#include "pool/cache/blocks.h"
#include "pool/cache/exports.h"

#include <string.h>

static tally_status export_block(th_pool *pool, void *pointer, th_export_name *name) {
    th_block *block = NULL;
    TH_TRY(th_block_find(pool, pointer, &block));
    return th_block_export(pool, block, name);
}

tally_status tally_ipc_export(tally_allocator *allocator, void *pointer, tally_ipc_handle *handle) {
    if (handle == NULL)
        return th_fail_null("handle");
    void *block = pointer;
    TH_TRY(th_pointer_beneath(allocator, &block));
    th_exports_prepare();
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
