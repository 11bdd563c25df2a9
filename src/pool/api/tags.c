/* The public calls on tags. */
#include "pool/account/tags.h"
#include "base/sized.h"
#include "pool/account/emit.h"
#include "pool/account/observed.h"
#include "pool/account/view_counters.h"
#include "pool/api/enter.h"
#include "pool/cache/blocks.h"

#include <string.h>

tally_status tally_set_thread_tag(tally_allocator *allocator, const char *tag,
                                  const char **previous) {
    th_pool *pool = NULL;
    TH_TRY(th_pool_enter(allocator, __func__, &pool));
    return th_pool_unlock(pool, th_tagging_set_thread(pool, tag, previous));
}

tally_status th_pool_expect_common_tag(th_pool *pool, const char *name) {
    uint32_t tag = 0;
    th_lock_acquire(&pool->lock);
    th_view_counters_refresh(pool);
    return th_pool_unlock(pool, th_allocator_has(&pool->allocator, TH_MARK_DEFAULT)
                                    ? th_tags_intern(&pool->account.view_counters.tags, name, &tag)
                                    : TALLY_OK);
}

static tally_status set_block_tag(th_pool *pool, const void *pointer, const char *name) {
    th_block *block = NULL;
    uint32_t tag = 0;
    tally_observer *observer = NULL;
    th_observed_block *observed = th_observed_find(pool, th_address_of(pointer), &observer);
    TH_TRY(observed == NULL ? th_block_find(pool, pointer, &block) : TALLY_OK);
    TH_TRY(th_tags_intern(&pool->account.view_counters.tags, name, &tag));
    if (observed != NULL) {
        th_observed_retag(observer, observed, tag);
        return TALLY_OK;
    }
    if ((block->flags & TH_BLOCK_TAGGED) != 0) {
        th_tagging_remove(pool, block);
        block->flags &= (uint8_t)~TH_BLOCK_TAGGED;
    }
    if (tag != 0)
        th_tagging_add(pool, block, tag);
    TH_EMIT(block, pool, TALLY_EVENT_TAG, 0, block);
    return TALLY_OK;
}

tally_status tally_set_block_tag(tally_allocator *allocator, void *pointer, const char *tag) {
    TH_TRY(th_pointer_beneath(allocator, &pointer));
    th_pool *pool = NULL;
    TH_TRY(th_pool_enter(allocator, __func__, &pool));
    return th_pool_unlock(pool, pointer != NULL ? set_block_tag(pool, pointer, tag) : TALLY_OK);
}

/* The caller's structs may be shorter or longer than ours. */
static tally_status write_tags(th_pool *pool, char *next, uint64_t count) {
    uint64_t stride = 0;
    for (uint32_t tag = 0; tag < count; tag++) {
        if (tag > 0) {
            next += stride;
            memcpy(next, &stride, sizeof stride);
        }
        const tally_tag_stats whole =
            th_tags_read(&pool->account.view_counters.tags, th_public_books(pool), tag);
        TH_TRY(th_sized_write(next, &whole, sizeof whole, "tags"));
        memcpy(&stride, next, sizeof stride);
    }
    return TALLY_OK;
}

tally_status tally_get_tag_stats(tally_allocator *allocator, tally_tag_stats *tags,
                                 uint64_t capacity, uint64_t *count) {
    if (count == NULL)
        return th_fail_null("count");
    th_pool *pool = NULL;
    TH_TRY(th_pool_enter(allocator, __func__, &pool));
    *count = pool->account.view_counters.tags.count + 1;
    return th_pool_unlock(pool, write_tags(pool, (char *)tags, th_min(capacity, *count)));
}
