/* The books' side of getting memory from the driver and giving it back. */
#ifndef TH_POOL_ACCOUNT_COMMITTED_H
#define TH_POOL_ACCOUNT_COMMITTED_H

#include "pool/core/state.h"

/* Every change of a pool's committed bytes goes through these two. */
void th_book_committed(th_pool *pool, th_size_class size_class, uint64_t size);
void th_book_released(th_pool *pool, th_size_class size_class, uint64_t size, uint32_t generation);
/* Workspace blocks are part of committed, and a term of their own. */
void th_book_workspace(th_pool *pool, int64_t change);
/* In a forked child: all that is committed so far is the parent's. */
void th_book_inherited(th_pool *pool);
/* Comes in a forked child, after th_streams_inherit. If the child's requests can still reach the
 * parent's regions, nothing tells whose a block is, so its live bytes become unknown. */
void th_book_shared_regions(th_pool *pool);

#endif
