#include "pool/account/tags.h"

#include "ledger/common_tag.h"
#include "pool/account/emit.h"
#include "pool/account/view_counters.h"
#include "pool/order/streams.h"

#include <stdlib.h>

/* A thread that has a tag set. */
typedef struct tagger {
    th_link link;
    uint64_t serial;
    uint32_t tag;
} tagger;

static tagger *this_thread(const th_pool *pool) {
    return pool->account.view_counters.has_tagger_key
               ? pthread_getspecific(pool->account.view_counters.tagger_key)
               : NULL;
}

void th_tagging_add(th_pool *pool, th_block *block, uint32_t tag) {
    block->tag = tag;
    block->flags |= TH_BLOCK_TAGGED;
    th_tags_count(&pool->account.view_counters.tags, tag, 1, block->used.requested, block->size);
}

uint32_t th_tagging_of_thread(th_pool *pool) {
    const tagger *thread = this_thread(pool);
    if (thread != NULL)
        return thread->tag;
    const char *common = th_common_tag();
    uint32_t tag = 0;
    const bool has_common =
        common != NULL && th_allocator_has(&pool->allocator, TH_MARK_DEFAULT) &&
        th_tags_intern(&pool->account.view_counters.tags, common, &tag) == TALLY_OK;
    return has_common ? tag : 0;
}

void th_tagging_apply(th_pool *pool, th_block *block) {
    const uint32_t tag = th_tagging_of_thread(pool);
    if (tag != 0)
        th_tagging_add(pool, block, tag);
}

void th_tagging_remove(th_pool *pool, const th_block *block) {
    th_tags_count(&pool->account.view_counters.tags, block->tag, -1, block->used.requested,
                  block->size);
}

static void drop_tagger(th_pool *pool, tagger *thread) {
    th_list_remove(&pool->account.view_counters.taggers, &thread->link);
    th_view_counters_refresh(pool);
    free(thread);
}

static void drop_if_held(th_emitter *emitter, void *record) {
    if (emitter->describe != th_emit_state)
        return; /* an observer's */
    th_pool *pool = TH_CONTAINER(emitter, th_pool, api.emitter);
    TH_LIST_EACH(tagger, thread, &pool->account.view_counters.taggers)
        if (thread == record && thread->serial == th_thread_serial())
            drop_tagger(pool, thread);
}

/* Another thread may be destroying the pool, and the record with it. So the record is trusted only
 * if a pool still lists it. */
static void on_thread_exit(void *record) {
    th_subscriptions_visit(drop_if_held, record);
}

static tally_status add_tagger(th_pool *pool, uint32_t tag) {
    th_view_counters *counters = &pool->account.view_counters;
    if (!counters->has_tagger_key && pthread_key_create(&counters->tagger_key, on_thread_exit) != 0)
        return th_fail(TALLY_ERROR_HOST_MEMORY, "the process has no thread-specific key left");
    counters->has_tagger_key = true;
    tagger *thread = malloc(sizeof *thread);
    if (thread == NULL || pthread_setspecific(counters->tagger_key, thread) != 0) {
        free(thread);
        return th_fail_host_memory();
    }
    *thread = (tagger){.serial = th_thread_serial(), .tag = tag};
    th_list_append(&counters->taggers, &thread->link);
    th_view_counters_refresh(pool);
    return TALLY_OK;
}

void th_tagging_close(th_pool *pool) {
    if (pool->account.view_counters.has_tagger_key)
        pthread_key_delete(pool->account.view_counters.tagger_key);
    TH_LIST_EACH(tagger, thread, &pool->account.view_counters.taggers)
        free(thread);
    th_tags_destroy(&pool->account.view_counters.tags);
}

tally_status th_tagging_set_thread(th_pool *pool, const char *name, const char **previous) {
    uint32_t tag = 0;
    TH_TRY(th_tags_intern(&pool->account.view_counters.tags, name, &tag));
    tagger *thread = this_thread(pool);
    const uint32_t former = thread != NULL ? thread->tag : 0;
    /* Under a common tag, TALLY_UNTAGGED sets it aside and NULL goes back to it. */
    const bool is_under_common = th_common_tag() != NULL;
    const bool had_common = is_under_common && thread == NULL;
    const bool is_own = tag != 0 || (is_under_common && name != NULL);
    if (thread == NULL) {
        TH_TRY(is_own ? add_tagger(pool, tag) : TALLY_OK);
    } else if (is_own) {
        thread->tag = tag;
    } else {
        pthread_setspecific(pool->account.view_counters.tagger_key, NULL);
        drop_tagger(pool, thread);
    }
    if (previous != NULL)
        *previous = had_common ? NULL : th_tags_name(&pool->account.view_counters.tags, former);
    return TALLY_OK;
}
