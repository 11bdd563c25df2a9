/* Sharing a block with other processes of the same user, on the same machine.
 *
 * The first export starts a thread, which hands the memory to importers over a Unix socket. They
 * need no right to trace the exporter, but must share its network namespace. Ordering the work of
 * the two processes is up to the caller. */
#ifndef TALLYHEAP_IPC_H
#define TALLYHEAP_IPC_H

#include <tallyheap/tallyheap.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Plain bytes, to be sent by any means. Whoever has them can read and write the block, and the
 * blocks that share its pages or its segment. */
typedef struct tally_ipc_handle {
    uint8_t bytes[64];
} tally_ipc_handle;

/* Names a live block. The same block gives the same handle. If the block is freed while it has
 * importers, it stays pending until the last of them closes it or ends. */
TALLY_API tally_status tally_ipc_export(tally_allocator *allocator, void *pointer,
                                        tally_ipc_handle *handle);
/* Makes the block reachable from `device`. It stays in the exporter's books alone. Once the block
 * is freed and has no importers, this gives TALLY_ERROR_UNKNOWN_POINTER. */
TALLY_API tally_status tally_ipc_open(tally_device device, const tally_ipc_handle *handle,
                                      void **pointer);
/* One for each open. This process's work on the block must have finished. */
TALLY_API tally_status tally_ipc_close(void *pointer);

#ifdef __cplusplus
}
#endif
#endif
