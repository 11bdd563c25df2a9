#include "pool/account/observed.h"

#include "pool/account/tags.h"

#include <inttypes.h>
#include <stdlib.h>

typedef struct range {
    th_span span;
    uint32_t flags;
    th_size_class size_class;
} range;

/* NOLINTBEGIN(bugprone-macro-parentheses) */
#define EACH_BLOCK(block, observer)                                                                \
    for (uint64_t bucket = 0; bucket < th_lookup_bucket_count(&(observer)->blocks); bucket++)      \
        for (th_observed_block *block = (th_observed_block *)(observer)->blocks.buckets[bucket];   \
             block != NULL; block = (th_observed_block *)block->entry.next)
/* NOLINTEND(bugprone-macro-parentheses) */

TH_INLINE th_combined *combined_of(const tally_observer *observer) {
    return observer->pool->account.combined;
}

TH_INLINE th_tags *tags_of(const tally_observer *observer) {
    return &observer->pool->account.view_counters.tags;
}

/* PyTorch classes a block by its padded request, even where it hands out a whole segment. To
 * restore a graph's pool, though, it requests every part of a segment, whatever its size. */
TH_INLINE th_size_class class_of_block(const tally_observer *observer, const tally_event *event) {
    const range *around = event->private_pool != 0
                              ? (const range *)th_spans_find(&observer->ranges, event->address)
                              : NULL;
    const uint64_t padded = event->requested + observer->pool->driver->table.padding;
    return around != NULL ? around->size_class : th_class_of(th_min(padded, event->size));
}

#define AMOUNT_OF(block) (&(th_amount){(block)->requested, (block)->size, (block)->size_class})

/* ---- Events ---- */

static tally_event span_event(const tally_observer *observer, uint32_t kind, uint32_t flags,
                              th_span span) {
    tally_event event = observer->emitter.blank;
    event.kind = kind;
    event.flags = flags;
    event.address = span.address;
    event.size = span.size;
    return event;
}

TH_INLINE tally_event block_event(const tally_observer *observer, uint32_t kind, uint32_t flags,
                                  const th_observed_block *block) {
    tally_event event = span_event(observer, kind, flags, (th_span){block->entry.key, block->size});
    event.requested = block->requested;
    event.stream = block->stream;
    event.private_pool = block->private_pool;
    event.tag = block->tag != 0 ? th_tags_name(tags_of(observer), block->tag) : NULL;
    return event;
}

TH_INLINE void emit_block(const tally_observer *observer, uint32_t kind, uint32_t flags,
                          const th_observed_block *block) {
    if (observer->emitter.sink_count > 0) {
        const tally_event event = block_event(observer, kind, flags, block);
        th_emitter_send(&observer->emitter, &event);
    }
}

static void emit_span(const tally_observer *observer, uint32_t kind, uint32_t flags, th_span span) {
    const tally_event event = span_event(observer, kind, flags, span);
    th_emitter_send(&observer->emitter, &event);
}

void th_observed_describe(th_emitter *emitter, const th_sink *sink) {
    const tally_observer *observer = TH_CONTAINER(emitter, tally_observer, emitter);
    tally_event opening = span_event(observer, TALLY_EVENT_OPEN, 0, (th_span){0});
    opening.tag = observer->name;
    th_sink_send_earlier(sink, opening);
    if (observer->reported > 0)
        th_sink_send_earlier(
            sink, span_event(observer, TALLY_EVENT_COMMIT, 0, (th_span){0, observer->reported}));
    for (size_t i = 0; i < observer->ranges.count; i++) {
        const range *each = (const range *)observer->ranges.items[i];
        th_sink_send_earlier(sink, span_event(observer, TALLY_EVENT_MAP, each->flags, each->span));
    }
    EACH_BLOCK(block, observer) {
        th_sink_send_earlier(sink, block_event(observer, TALLY_EVENT_ALLOC, 0, block));
        if (block->is_pending)
            th_sink_send_earlier(
                sink, block_event(observer, TALLY_EVENT_FREE, TALLY_EVENT_IS_PENDING, block));
    }
}

/* ---- Committed bytes ---- */

/* Brings the committed bytes up to date. An allocator holds at least its blocks, and if it reports
 * no memory, each block counts as a call of its driver. */
static TH_NOINLINE void recommit(tally_observer *observer, th_size_class size_class) {
    th_combined *combined = combined_of(observer);
    const uint64_t committed = th_max(observer->reported, observer->held);
    const int64_t change = (int64_t)(committed - observer->committed);
    if (change == 0)
        return;
    th_combined_commit(combined, size_class, change);
    if (observer->reported == 0) {
        *(change > 0 ? &combined->books.counts.driver_allocs
                     : &combined->books.counts.driver_frees) += 1;
    }
    observer->committed = committed;
    observer->inherited = th_min(observer->inherited, committed);
}

static void publish(tally_observer *observer) {
    th_account_update(observer->pool->owner.account, &observer->live, observer->name,
                      observer->committed - observer->inherited);
}

TH_INLINE void hold(tally_observer *observer, int64_t change, uint64_t requested) {
    observer->held += (uint64_t)change;
    if (TH_UNLIKELY(th_max(observer->held, observer->reported) != observer->committed)) {
        recommit(observer, th_class_of(requested));
        publish(observer);
    }
}

static void count_driver_call(tally_observer *observer, bool is_taken, uint32_t flags,
                              uint64_t size) {
    th_counts *counts = &combined_of(observer)->books.counts;
    *(is_taken ? &counts->driver_allocs : &counts->driver_frees) += 1;
    emit_span(observer, is_taken ? TALLY_EVENT_COMMIT : TALLY_EVENT_RELEASE,
              flags & TALLY_EVENT_IS_EARLIER, (th_span){0, size});
    publish(observer);
}

/* Leaves the count of driver calls alone: one report is one call, however many ranges it spans. */
static void change_reported(tally_observer *observer, th_size_class size_class, int64_t change) {
    const th_counts counts = combined_of(observer)->books.counts;
    observer->reported += (uint64_t)change;
    recommit(observer, size_class);
    combined_of(observer)->books.counts = counts;
}

static uint64_t mapped_bytes(const tally_observer *observer) {
    uint64_t bytes = 0;
    for (size_t i = 0; i < observer->ranges.count; i++)
        bytes += observer->ranges.items[i]->size;
    return bytes;
}

static tally_status commit(tally_observer *observer, const tally_event *event) {
    const bool is_taken = event->kind == TALLY_EVENT_COMMIT;
    if (!is_taken && event->size > observer->reported - mapped_bytes(observer)) {
        return th_fail(TALLY_ERROR_INVALID_ARGUMENT,
                       "'%s' cannot release %" PRIu64 " bytes: it has committed less",
                       observer->name, event->size);
    }
    change_reported(observer, TH_CLASS_COUNT, (int64_t)(is_taken ? event->size : -event->size));
    count_driver_call(observer, is_taken, event->flags, event->size);
    return TALLY_OK;
}

static void insert_range(tally_observer *observer, range *added, uint32_t flags) {
    th_spans_insert(&observer->ranges, &added->span);
    emit_span(observer, TALLY_EVENT_MAP, added->flags | flags, added->span);
}

static range *new_range(tally_observer *observer) {
    return th_spans_reserve(&observer->ranges) == TALLY_OK ? malloc(sizeof(range)) : NULL;
}

static tally_status map(tally_observer *observer, const tally_event *event) {
    const th_span span = {event->address, event->size};
    if (th_spans_before(&observer->ranges, th_spans_seek(&observer->ranges, span.address),
                        th_span_end(&span)) != NULL) {
        return th_fail(TALLY_ERROR_INVALID_ARGUMENT, "'%s' has memory at 0x%" PRIx64 " already",
                       observer->name, span.address);
    }
    range *added = new_range(observer);
    if (added == NULL)
        return th_fail_host_memory();
    /* PyTorch takes memory for small blocks 2 MiB at a time, and more for large ones. */
    *added = (range){span, event->flags & TALLY_EVENT_IS_SEGMENT,
                     span.size <= 2 * TH_MIB ? TH_SMALL : TH_LARGE};
    change_reported(observer, added->size_class, (int64_t)span.size);
    count_driver_call(observer, true, event->flags, span.size);
    insert_range(observer, added, event->flags & TALLY_EVENT_IS_EARLIER);
    return TALLY_OK;
}

/* Subscribers expect each UNMAP to repeat one MAP. So before a part of a range is unmapped, the
 * range is unmapped and mapped again as two. */
static tally_status split_at(tally_observer *observer, uint64_t address) {
    range *low = (range *)th_spans_find(&observer->ranges, address);
    if (low == NULL || low->span.address == address)
        return TALLY_OK;
    range *high = new_range(observer);
    if (high == NULL)
        return th_fail_host_memory();
    emit_span(observer, TALLY_EVENT_UNMAP, low->flags, low->span);
    *high = (range){{address, th_span_end(&low->span) - address}, low->flags, low->size_class};
    low->span.size -= high->span.size;
    emit_span(observer, TALLY_EVENT_MAP, low->flags, low->span);
    insert_range(observer, high, 0);
    return TALLY_OK;
}

static tally_status unmap(tally_observer *observer, th_span span) {
    TH_TRY(split_at(observer, span.address));
    TH_TRY(split_at(observer, th_span_end(&span)));
    const size_t first = th_spans_seek(&observer->ranges, span.address);
    uint64_t bytes = 0;
    range *gone = NULL;
    while ((gone = (range *)th_spans_before(&observer->ranges, first, th_span_end(&span)))) {
        emit_span(observer, TALLY_EVENT_UNMAP, gone->flags, gone->span);
        change_reported(observer, gone->size_class, -(int64_t)gone->span.size);
        bytes += gone->span.size;
        th_spans_remove(&observer->ranges, &gone->span);
        free(gone);
    }
    if (bytes == 0) {
        return th_fail(TALLY_ERROR_UNKNOWN_POINTER, "'%s' has no memory at 0x%" PRIx64,
                       observer->name, span.address);
    }
    count_driver_call(observer, false, 0, bytes);
    return TALLY_OK;
}

/* ---- Blocks ---- */

TH_INLINE void count_tag(const tally_observer *observer, const th_observed_block *block,
                         int64_t sign) {
    if (block->tag != 0)
        th_tags_count(tags_of(observer), block->tag, sign, block->requested, block->size);
}

TH_INLINE void end_life(tally_observer *observer, th_observed_block *block, bool is_pending) {
    emit_block(observer, TALLY_EVENT_FREE, is_pending ? TALLY_EVENT_IS_PENDING : 0, block);
    count_tag(observer, block, -1);
    th_combined_free(combined_of(observer), AMOUNT_OF(block), is_pending);
    th_live_fall(&observer->live, block->generation == observer->generation ? block->size : 0);
    block->is_pending = is_pending;
}

/* Live or pending, the block becomes reusable. */
TH_INLINE void drop(tally_observer *observer, th_entry **slot) {
    th_observed_block *block = (th_observed_block *)*slot;
    if (block->is_pending) {
        emit_block(observer, TALLY_EVENT_REUSABLE, 0, block);
        th_combined_reuse(combined_of(observer), AMOUNT_OF(block));
    } else {
        end_life(observer, block, false);
    }
    if (TH_UNLIKELY(block->generation != observer->generation && observer->reported == 0))
        observer->inherited = th_less(observer->inherited, block->size);
    hold(observer, -(int64_t)block->size, block->requested);
    th_lookup_remove(&observer->blocks, slot);
    th_records_give(&observer->spare_blocks, block);
}

TH_INLINE tally_status allocate(tally_observer *observer, const tally_event *event) {
    if (TH_UNLIKELY(observer->blocks.room == 0 || !th_records_has_spare(&observer->spare_blocks))) {
        TH_TRY(th_lookup_reserve(&observer->blocks));
        TH_TRY(th_records_reserve(&observer->spare_blocks, sizeof(th_observed_block), 1));
    }
    /* The address was handed out again, so its block has gone, reported or not. */
    th_entry **slot = th_lookup_slot(&observer->blocks, event->address);
    if (TH_UNLIKELY(*slot != NULL))
        drop(observer, slot);
    const uint32_t earlier = event->flags & TALLY_EVENT_IS_EARLIER;
    th_observed_block *block = th_records_take(&observer->spare_blocks);
    *block = (th_observed_block){.entry.key = event->address,
                                 .size = event->size,
                                 .requested = event->requested,
                                 .stream = event->stream,
                                 .private_pool = event->private_pool,
                                 .tag = earlier != 0 ? 0 : th_tagging_of_thread(observer->pool),
                                 .generation = observer->generation,
                                 .size_class = class_of_block(observer, event)};
    th_lookup_insert(&observer->blocks, &block->entry);
    hold(observer, (int64_t)block->size, block->requested);
    th_combined_alloc(combined_of(observer), AMOUNT_OF(block));
    th_live_rise(&observer->live, block->size);
    count_tag(observer, block, 1);
    emit_block(observer, TALLY_EVENT_ALLOC, earlier, block);
    return TALLY_OK;
}

TH_INLINE tally_status give_back(tally_observer *observer, const tally_event *event) {
    th_entry **slot = th_lookup_slot(&observer->blocks, event->address);
    th_observed_block *block = (th_observed_block *)*slot;
    const bool is_free = event->kind == TALLY_EVENT_FREE;
    if (TH_UNLIKELY(block == NULL || block->is_pending == is_free)) {
        return th_fail(TALLY_ERROR_UNKNOWN_POINTER, "'%s' has no %s block at 0x%" PRIx64,
                       observer->name, is_free ? "live" : "pending", event->address);
    }
    if (is_free && (event->flags & TALLY_EVENT_IS_PENDING) != 0)
        end_life(observer, block, true);
    else
        drop(observer, slot);
    return TALLY_OK;
}

th_observed_block *th_observed_find(th_pool *pool, uint64_t address, tally_observer **owner) {
    TH_LIST_EACH(tally_observer, observer, &pool->account.observers) {
        th_observed_block *block = (th_observed_block *)*th_lookup_slot(&observer->blocks, address);
        if (block != NULL && !block->is_pending) {
            *owner = observer;
            return block;
        }
    }
    return NULL;
}

void th_observed_retag(tally_observer *observer, th_observed_block *block, uint32_t tag) {
    count_tag(observer, block, -1);
    block->tag = tag;
    count_tag(observer, block, 1);
    emit_block(observer, TALLY_EVENT_TAG, 0, block);
}

/* ---- Reports ---- */

static TH_COLD tally_status fail(tally_observer *observer, const tally_event *event) {
    th_books *books = &combined_of(observer)->books;
    const tally_oom *told = event->oom;
    const bool has_cache = observer->reported > 0 || told != NULL;
    const int64_t committed = (int64_t)th_books_current(books, TH_COMMITTED);
    const int64_t cached = (int64_t)th_books_current(books, TH_CACHED);
    const tally_oom oom = {
        .struct_size = sizeof oom,
        .verdict = told != NULL ? told->verdict : 0,
        .request_bytes = (int64_t)th_min(event->requested, INT64_MAX),
        .allocated_bytes = (int64_t)th_books_current(books, TH_ALLOCATED),
        .pending_bytes = (int64_t)th_books_current(books, TH_PENDING),
        .cached_bytes = has_cache ? cached : TALLY_UNSET,
        .committed_bytes = has_cache ? committed : TALLY_UNSET,
        .largest_free_bytes = told != NULL ? told->largest_free_bytes : TALLY_UNSET,
        .limit_bytes = told != NULL ? told->limit_bytes : TALLY_UNSET,
        .device_free_bytes = told != NULL ? told->device_free_bytes : TALLY_UNSET,
        .device_total_bytes = told != NULL ? told->device_total_bytes : TALLY_UNSET};
    books->counts.ooms++;
    tally_event sent = span_event(observer, TALLY_EVENT_OOM, 0, (th_span){0});
    sent.requested = (uint64_t)oom.request_bytes;
    sent.stream = event->stream;
    sent.oom = &oom;
    th_emitter_send(&observer->emitter, &sent);
    return TALLY_OK;
}

TH_INLINE tally_status check_size(const tally_observer *observer, const tally_event *event) {
    const uint64_t room = TH_MAX_SIZE / 2 - observer->committed;
    const bool grows = event->kind != TALLY_EVENT_UNMAP && event->kind != TALLY_EVENT_RELEASE;
    if (TH_UNLIKELY(event->size == 0 || (grows && event->size > room) ||
                    event->address + event->size < event->address ||
                    (event->kind == TALLY_EVENT_ALLOC && event->requested > event->size))) {
        return th_fail(TALLY_ERROR_INVALID_ARGUMENT,
                       "'%s' cannot have %" PRIu64 " bytes at 0x%" PRIx64 ", with %" PRIu64
                       " requested",
                       observer->name, event->size, event->address, event->requested);
    }
    return TALLY_OK;
}

tally_status th_observed_take(tally_observer *observer, const tally_event *event) {
    switch (event->kind) {
    case TALLY_EVENT_ALLOC:
        TH_TRY(check_size(observer, event));
        return allocate(observer, event);
    case TALLY_EVENT_FREE:
    case TALLY_EVENT_REUSABLE:
        return give_back(observer, event);
    case TALLY_EVENT_MAP:
        TH_TRY(check_size(observer, event));
        return map(observer, event);
    case TALLY_EVENT_UNMAP:
        TH_TRY(check_size(observer, event));
        return unmap(observer, (th_span){event->address, event->size});
    case TALLY_EVENT_COMMIT:
    case TALLY_EVENT_RELEASE:
        TH_TRY(check_size(observer, event));
        return commit(observer, event);
    case TALLY_EVENT_OOM:
        return fail(observer, event);
    default:
        return th_fail(TALLY_ERROR_INVALID_ARGUMENT, "an observer takes no events of kind %" PRIu32,
                       event->kind);
    }
}

/* ---- The observers of a pool ---- */

tally_status th_observed_join(tally_observer *observer) {
    th_pool *pool = observer->pool;
    th_combined *combined = pool->account.combined == NULL ? malloc(sizeof *combined) : NULL;
    if (pool->account.combined == NULL && combined == NULL)
        return th_fail_host_memory();
    const tally_status status = th_account_begin(pool->owner.account, observer->name);
    if (status != TALLY_OK) {
        free(combined);
        return status;
    }
    if (combined != NULL) {
        th_combined_open(combined, &pool->account.books, &pool->account.view_counters.torch);
        pool->account.combined = combined;
    }
    th_account_add_live(pool->owner.account, &observer->live);
    th_list_append(&pool->account.observers, &observer->link);
    return TALLY_OK;
}

void th_observed_leave(tally_observer *observer) {
    th_pool *pool = observer->pool;
    th_account_remove_live(pool->owner.account, &observer->live);
    th_account_end(pool->owner.account, observer->name);
    th_list_remove(&pool->account.observers, &observer->link);
}

void th_observed_clear(tally_observer *observer) {
    for (uint64_t bucket = 0; bucket < th_lookup_bucket_count(&observer->blocks); bucket++)
        while (observer->blocks.buckets[bucket] != NULL)
            drop(observer, &observer->blocks.buckets[bucket]);
    if (observer->ranges.count > 0)
        (void)unmap(observer, (th_span){0, UINT64_MAX});
    if (observer->reported > 0) {
        (void)commit(observer,
                     &(tally_event){.kind = TALLY_EVENT_RELEASE, .size = observer->reported});
    }
}

void th_observed_inherit(th_pool *pool) {
    TH_LIST_EACH(tally_observer, observer, &pool->account.observers) {
        observer->generation++;
        observer->inherited = observer->committed;
    }
}

void th_observed_count_own(void *pool, const tally_event *event) {
    th_combined *combined = ((th_pool *)pool)->account.combined;
    th_counts *counts = &combined->books.counts;
    const th_amount block = {event->requested, event->size, th_class_of(event->size)};
    switch ((event->flags & TALLY_EVENT_IS_EARLIER) == 0 ? event->kind : 0) {
    case TALLY_EVENT_ALLOC:
        th_combined_alloc(combined, &block);
        break;
    case TALLY_EVENT_FREE:
        th_combined_free(combined, &block, (event->flags & TALLY_EVENT_IS_PENDING) != 0);
        break;
    case TALLY_EVENT_REUSABLE:
        th_combined_reuse(combined, &block);
        break;
    case TALLY_EVENT_COMMIT:
        th_combined_commit(combined, TH_CLASS_COUNT, (int64_t)event->size);
        counts->driver_allocs++;
        break;
    case TALLY_EVENT_RELEASE:
        th_combined_commit(combined, TH_CLASS_COUNT, -(int64_t)event->size);
        counts->driver_frees++;
        break;
    default:
        counts->ooms += event->kind == TALLY_EVENT_OOM;
    }
}

th_observed_totals th_observed_recount(const th_pool *pool) {
    th_observed_totals totals = {0};
    TH_LIST_EACH(tally_observer, observer, &pool->account.observers) {
        totals.committed += observer->committed;
        EACH_BLOCK(block, observer) {
            const bool is_live = !block->is_pending;
            totals.blocks += is_live;
            totals.requested += is_live ? block->requested : 0;
            *(is_live ? &totals.allocated : &totals.pending) += block->size;
            totals.untagged_blocks += is_live && block->tag == 0;
            totals.untagged_bytes += is_live && block->tag == 0 ? block->size : 0;
        }
    }
    return totals;
}
