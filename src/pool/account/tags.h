/* The tags of threads and blocks. A block has TH_BLOCK_TAGGED exactly while it has a tag. */
#ifndef TH_POOL_ACCOUNT_TAGS_H
#define TH_POOL_ACCOUNT_TAGS_H

#include "pool/core/state.h"

void th_tagging_add(th_pool *pool, th_block *block, uint32_t tag);
uint32_t th_tagging_of_thread(th_pool *pool);
/* Gives a new block the tag of the calling thread. */
void th_tagging_apply(th_pool *pool, th_block *block);
/* Takes a tagged block out of its tag's figures. Its flag stays. */
void th_tagging_remove(th_pool *pool, const th_block *block);
void th_tagging_close(th_pool *pool);
tally_status th_tagging_set_thread(th_pool *pool, const char *name, const char **previous);

#endif
