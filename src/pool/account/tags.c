#include "pool/account/tags.h"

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
    return pool->account.notes.has_tagger_key ? pthread_getspecific(pool->account.notes.tagger_key)
                                              : NULL;
}

void th_tagging_add(th_pool *pool, th_block *block, uint32_t tag) {
    block->tag = tag;
    block->duties |= TH_DUTY_NOTES;
    th_tags_count(&pool->account.notes.tags, tag, 1, block->used.requested, block->size);
}

void th_tagging_apply(th_pool *pool, th_block *block) {
    const tagger *thread = this_thread(pool);
    if (thread != NULL) {
        th_tagging_add(pool, block, thread->tag);
    }
}

void th_tagging_remove(th_pool *pool, const th_block *block) {
    th_tags_count(&pool->account.notes.tags, block->tag, -1, block->used.requested, block->size);
}

static void drop_tagger(th_pool *pool, tagger *thread) {
    th_list_remove(&pool->account.notes.taggers, &thread->link);
    th_notes_review(pool);
    free(thread);
}

static void drop_if_held(th_emitter *emitter, void *record) {
    th_pool *pool = TH_CONTAINER(emitter, th_pool, api.emitter);
    TH_LIST_EACH(tagger, thread, &pool->account.notes.taggers) {
        if (thread == record && thread->serial == th_thread_serial()) {
            drop_tagger(pool, thread);
        }
    }
}

/* Another thread may be destroying the pool, and the record with it, so it is looked for. */
static void on_thread_exit(void *record) {
    th_hub_visit(drop_if_held, record);
}

static tally_status add_tagger(th_pool *pool, uint32_t tag) {
    th_notes *notes = &pool->account.notes;
    if (!notes->has_tagger_key && pthread_key_create(&notes->tagger_key, on_thread_exit) != 0) {
        return th_fail(TALLY_ERROR_HOST_MEMORY, "the process has no thread-specific key left");
    }
    notes->has_tagger_key = true;
    tagger *thread = malloc(sizeof *thread);
    if (thread == NULL || pthread_setspecific(notes->tagger_key, thread) != 0) {
        free(thread);
        return th_fail_host_memory();
    }
    *thread = (tagger){.serial = th_thread_serial(), .tag = tag};
    th_list_append(&notes->taggers, &thread->link);
    th_notes_review(pool);
    return TALLY_OK;
}

void th_tagging_close(th_pool *pool) {
    if (pool->account.notes.has_tagger_key) {
        pthread_key_delete(pool->account.notes.tagger_key);
    }
    TH_LIST_EACH(tagger, thread, &pool->account.notes.taggers) {
        free(thread);
    }
    th_tags_destroy(&pool->account.notes.tags);
}

tally_status th_tagging_set_thread(th_pool *pool, const char *name, const char **previous) {
    uint32_t tag = 0;
    TH_TRY(th_tags_intern(&pool->account.notes.tags, name, &tag));
    tagger *thread = this_thread(pool);
    const uint32_t former = thread != NULL ? thread->tag : 0;
    if (thread == NULL) {
        TH_TRY(tag != 0 ? add_tagger(pool, tag) : TALLY_OK);
    } else if (tag != 0) {
        thread->tag = tag;
    } else {
        pthread_setspecific(pool->account.notes.tagger_key, NULL);
        drop_tagger(pool, thread);
    }
    if (previous != NULL) {
        *previous = th_tags_name(&pool->account.notes.tags, former);
    }
    return TALLY_OK;
}
