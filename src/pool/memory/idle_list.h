/* An arena's idle extents, so that a stitch need not look through its free blocks.
 *
 * Keeping this exact would cost every free. So a scan fills the list, a listed mapping counts its
 * users, and one that is no longer idle is dropped when it is next looked at. */
#ifndef TH_POOL_MEMORY_IDLE_LIST_H
#define TH_POOL_MEMORY_IDLE_LIST_H

#include "pool/memory/idle.h"

/* Bytes that have become reusable anywhere in the pool since the arena's list was filled.
 * UINT64_MAX if it never was. */
uint64_t th_freed_since_listing(const th_pool *pool, const th_arena *arena);
/* Lists all that are idle now, newest first. */
tally_status th_idle_list_fill(th_pool *pool, th_arena *arena);
void th_idle_list_clear(th_arena *arena);
void th_idle_list_remove(th_mapping *mapping);

/* The idle mapping after `previous`, or the first after NULL. Gives NULL at the end. */
th_mapping *th_idle_list_next(th_arena *arena, th_idle_order order, th_mapping *previous);

#endif
