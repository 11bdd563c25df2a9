/* The public calls on tags. A block has TH_DUTY_NOTES exactly while it has a tag. */
#include "base/sized.h"
#include "pool/blocks.h"
#include "pool/events.h"
#include "pool/fences.h"
#include "pool/operations.h"

#include <stdlib.h>
#include <string.h>

/* A thread that has a tag set. */
typedef struct tagger {
    th_link link;
    uint64_t serial;
    uint32_t tag;
} tagger;

static tagger *this_thread(const th_pool *pool) {
    return pool->notes.has_tagger_key ? pthread_getspecific(pool->notes.tagger_key) : NULL;
}

static void add_to_tag(th_pool *pool, th_block *block, uint32_t tag) {
    block->tag = tag;
    block->duties |= TH_DUTY_NOTES;
    th_tags_count(&pool->notes.tags, tag, 1, block->used.requested, block->size);
}

void th_tagging_apply(th_pool *pool, th_block *block) {
    const tagger *thread = this_thread(pool);
    if (thread != NULL) {
        add_to_tag(pool, block, thread->tag);
    }
}

void th_tagging_remove(th_pool *pool, const th_block *block) {
    th_tags_count(&pool->notes.tags, block->tag, -1, block->used.requested, block->size);
}

static void drop_tagger(th_pool *pool, tagger *thread) {
    th_list_remove(&pool->notes.taggers, &thread->link);
    th_notes_review(pool);
    free(thread);
}

static void drop_if_held(th_emitter *emitter, void *record) {
    th_pool *pool = TH_CONTAINER(emitter, th_pool, emitter);
    TH_LIST_EACH(tagger, thread, &pool->notes.taggers) {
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
    th_notes *notes = &pool->notes;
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
    if (pool->notes.has_tagger_key) {
        pthread_key_delete(pool->notes.tagger_key);
    }
    TH_LIST_EACH(tagger, thread, &pool->notes.taggers) {
        free(thread);
    }
    th_tags_destroy(&pool->notes.tags);
}

static tally_status set_thread_tag(th_pool *pool, const char *name, const char **previous) {
    uint32_t tag = 0;
    TH_TRY(th_tags_intern(&pool->notes.tags, name, &tag));
    tagger *thread = this_thread(pool);
    const uint32_t former = thread != NULL ? thread->tag : 0;
    if (thread == NULL) {
        TH_TRY(tag != 0 ? add_tagger(pool, tag) : TALLY_OK);
    } else if (tag != 0) {
        thread->tag = tag;
    } else {
        pthread_setspecific(pool->notes.tagger_key, NULL);
        drop_tagger(pool, thread);
    }
    if (previous != NULL) {
        *previous = th_tags_name(&pool->notes.tags, former);
    }
    return TALLY_OK;
}

tally_status tally_set_thread_tag(tally_allocator *allocator, const char *tag,
                                  const char **previous) {
    th_pool *pool = NULL;
    TH_TRY(th_pool_enter(allocator, __func__, &pool));
    return th_pool_unlock(pool, set_thread_tag(pool, tag, previous));
}

static tally_status set_block_tag(th_pool *pool, const void *pointer, const char *name) {
    th_block *block = NULL;
    uint32_t tag = 0;
    TH_TRY(th_block_find(pool, pointer, &block));
    TH_TRY(th_tags_intern(&pool->notes.tags, name, &tag));
    if ((block->duties & TH_DUTY_NOTES) != 0) {
        th_tagging_remove(pool, block);
        block->duties &= (uint8_t)~TH_DUTY_NOTES;
    }
    if (tag != 0) {
        add_to_tag(pool, block, tag);
    }
    TH_EMIT(block, pool, TALLY_EVENT_TAG, 0, block);
    return TALLY_OK;
}

tally_status tally_set_block_tag(tally_allocator *allocator, void *pointer, const char *tag) {
    pointer = th_pointer_beneath(allocator, pointer);
    th_pool *pool = NULL;
    TH_TRY(th_pool_enter(allocator, __func__, &pool));
    return th_pool_unlock(pool, pointer != NULL ? set_block_tag(pool, pointer, tag) : TALLY_OK);
}

/* The caller's structs may be shorter or longer than ours. */
static tally_status write_tags(const th_pool *pool, char *next, uint64_t count) {
    uint64_t stride = 0;
    for (uint32_t tag = 0; tag < count; tag++) {
        if (tag > 0) {
            next += stride;
            memcpy(next, &stride, sizeof stride);
        }
        const tally_tag_stats whole = th_tags_read(&pool->notes.tags, &pool->books, tag);
        TH_TRY(th_sized_write(next, &whole, sizeof whole, "tags"));
        memcpy(&stride, next, sizeof stride);
    }
    return TALLY_OK;
}

tally_status tally_get_tag_stats(tally_allocator *allocator, tally_tag_stats *tags,
                                 uint64_t capacity, uint64_t *count) {
    if (count == NULL) {
        return th_fail_null("count");
    }
    th_pool *pool = NULL;
    TH_TRY(th_pool_enter(allocator, __func__, &pool));
    *count = pool->notes.tags.count + 1;
    return th_pool_unlock(pool, write_tags(pool, (char *)tags, th_min(capacity, *count)));
}
