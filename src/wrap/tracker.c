#include "wrap/tracker.h"

#include "base/oom.h"
#include "base/size_text.h"
#include "base/sized.h"
#include "wrap/owners.h"

#include <inttypes.h>
#include <stdlib.h>

static th_tracker *destroyed; /* keeps them reachable, for leak checkers */

static tally_status unlock(tally_status status) {
    th_owners_unlock();
    return status;
}

static tally_counts *counts_of(th_tracker *tracker) {
    return tracker->trunk != NULL ? &tracker->trunk->counts : &tracker->counts;
}

static uint64_t live_blocks(const th_tracker *tracker) {
    return (uint64_t)(tracker->counts.num_allocs - tracker->counts.num_frees);
}

tally_status th_tracker_create(const th_tracker *model, tally_allocator **created) {
    TH_TRY(th_check_not_in_callout());
    tally_allocator *inner = model->allocator.inner;
    TH_TRY(inner != NULL ? th_allocator_check_alive(inner) : TALLY_OK);
    th_tracker *tracker = malloc(sizeof *tracker);
    if (tracker == NULL)
        return th_fail_host_memory();
    *tracker = *model;
    th_owners_prepare();
    if (inner != NULL)
        atomic_fetch_add(&inner->wrappers, 1);
    atomic_fetch_add(&th_tracker_count, 1);
    *created = &tracker->allocator;
    return TALLY_OK;
}

static tally_status check_idle(const th_tracker *tracker) {
    TH_TRY(th_allocator_check_alive(&tracker->allocator));
    const uint64_t live = live_blocks(tracker);
    if (live > 0) {
        return th_fail(TALLY_ERROR_IN_USE, "cannot destroy %s: %" PRIu64 " live %s %s",
                       tracker->name, live, live == 1 ? "block holds" : "blocks hold",
                       TH_SIZE(tracker->counts.requested_bytes));
    }
    for (const th_tracker *each = tracker; each != NULL; each = each->next_branch) {
        TH_TRY(th_allocator_check_unheld(&each->allocator));
        if (each->calls_in_progress > 0) {
            return th_fail(TALLY_ERROR_IN_USE, "cannot destroy %s: a call on it is in progress",
                           tracker->name);
        }
    }
    return TALLY_OK;
}

static void finish(th_tracker *tracker) {
    const bool stays = th_allocator_has(&tracker->allocator, TH_MARK_DEFAULT);
    if (tracker->source->close != NULL)
        tracker->source->close(tracker);
    if (tracker->allocator.inner != NULL)
        atomic_fetch_sub(&tracker->allocator.inner->wrappers, 1);
    atomic_fetch_sub(&th_tracker_count, 1);
    if (!stays)
        free(tracker);
}

tally_status th_tracker_destroy(tally_allocator *self) {
    th_tracker *tracker = th_tracker_from(self);
    if (tracker->trunk != NULL) {
        return th_fail(TALLY_ERROR_INVALID_ARGUMENT,
                       "this is one device's part of a kind's wrapper: destroy that wrapper");
    }
    th_owners_lock();
    const tally_status status = check_idle(tracker);
    for (th_tracker *each = tracker; each != NULL && status == TALLY_OK; each = each->next_branch) {
        th_allocator_mark(&each->allocator, TH_MARK_DESTROYED);
        if (th_allocator_has(&each->allocator, TH_MARK_DEFAULT)) {
            each->next_destroyed = destroyed;
            destroyed = each;
        }
    }
    TH_TRY(unlock(status));
    while (tracker != NULL) {
        th_tracker *next = tracker->next_branch;
        finish(tracker);
        tracker = next;
    }
    return TALLY_OK;
}

tally_status th_tracker_enter(th_tracker *tracker) {
    th_owners_lock();
    const tally_status status = th_allocator_check_alive(&tracker->allocator);
    tracker->calls_in_progress += status == TALLY_OK;
    return unlock(status);
}

tally_status th_tracker_leave(th_tracker *tracker, tally_status status) {
    th_owners_lock();
    tracker->calls_in_progress--;
    return unlock(status);
}

/* ---- The figures ---- */

/* As far as the library can see, a source neither rounds nor caches. */
static void book(th_books *books, uint64_t size, bool is_alloc) {
    static const th_quantity moved[] = {TH_BLOCKS, TH_REQUESTED, TH_ALLOCATED, TH_COMMITTED};
    th_column *column = &books->classes[th_class_of(size)];
    for (size_t i = 0; i < TH_COUNT(moved); i++)
        th_books_move(books, column, moved[i], moved[i] == TH_BLOCKS ? 1 : size, is_alloc);
    books->counts.misses += is_alloc;
    books->counts.driver_allocs += is_alloc;
    books->counts.driver_frees += !is_alloc;
}

static void forget(th_ownership *record) {
    th_tracker *tracker = record->owner;
    counts_of(tracker)->num_frees++;
    counts_of(tracker)->requested_bytes -= (int64_t)record->size;
    if (tracker->books != NULL)
        book(tracker->books, record->size, false);
    th_owners_remove(record);
}

static tally_status remember(th_tracker *tracker, const void *pointer, uint64_t size,
                             tally_stream stream) {
    th_ownership *earlier = th_owners_find(tracker, pointer);
    if (earlier != NULL && !tracker->source->is_inner) {
        return th_fail(TALLY_ERROR_CORRUPT, "%s handed out %p, which is still live", tracker->name,
                       pointer);
    }
    if (earlier != NULL)
        forget(earlier); /* it was freed straight to the inner allocator */
    TH_TRY(th_owners_add(tracker, pointer, size, stream));
    tally_counts *counts = counts_of(tracker);
    counts->num_allocs++;
    counts->requested_bytes += (int64_t)size;
    if (counts->requested_bytes > counts->peak_requested_bytes)
        counts->peak_requested_bytes = counts->requested_bytes;
    if (tracker->books != NULL)
        book(tracker->books, size, true);
    return TALLY_OK;
}

tally_status tally_get_counts(tally_allocator *allocator, tally_counts *counts) {
    TH_TRY(th_check_not_in_callout());
    if (allocator == NULL)
        return th_fail_null("allocator");
    if (!th_is_tracker(allocator)) {
        return th_fail(TALLY_ERROR_UNSUPPORTED,
                       "a %s allocator keeps no counts: wrap it with tally_counting_create",
                       allocator->ops->name);
    }
    th_owners_lock();
    const tally_counts whole = *counts_of(th_tracker_from(allocator));
    th_owners_unlock();
    return th_sized_write(counts, &whole, sizeof whole, "counts");
}

static tally_status recount(const th_tracker *tracker) {
    TH_TRY(th_allocator_check_alive(&tracker->allocator));
    uint64_t blocks = 0;
    uint64_t bytes = 0;
    for (const th_tracker *each = tracker; each != NULL; each = each->next_branch)
        th_owners_recount(each, &blocks, &bytes);
    if (blocks != live_blocks(tracker) || bytes != (uint64_t)tracker->counts.requested_bytes) {
        return th_fail(TALLY_ERROR_CORRUPT,
                       "%s counts %" PRIu64 " blocks and %" PRId64
                       " bytes, but has records of %" PRIu64 " and %" PRIu64,
                       tracker->name, live_blocks(tracker), tracker->counts.requested_bytes, blocks,
                       bytes);
    }
    return TALLY_OK;
}

tally_status th_tracker_verify(tally_allocator *self) {
    const th_tracker *tracker = th_tracker_from(self);
    th_owners_lock();
    TH_TRY(unlock(recount(tracker->trunk != NULL ? tracker->trunk : tracker)));
    return self->inner != NULL ? tally_verify(self->inner) : TALLY_OK;
}

/* ---- Allocating ---- */

tally_status th_tracker_fail_oom(th_tracker *tracker, uint64_t size, int64_t verdict) {
    th_owners_lock();
    const tally_oom oom = {.verdict = verdict,
                           .request_bytes = (int64_t)size,
                           .allocated_bytes = tracker->counts.requested_bytes,
                           .pending_bytes = TALLY_UNSET,
                           .cached_bytes = TALLY_UNSET,
                           .committed_bytes = TALLY_UNSET,
                           .largest_free_bytes = TALLY_UNSET,
                           .limit_bytes =
                               tracker->limit <= INT64_MAX ? (int64_t)tracker->limit : TALLY_UNSET,
                           .device_free_bytes = TALLY_UNSET,
                           .device_total_bytes = TALLY_UNSET};
    th_owners_unlock();
    return th_fail_oom(tracker->name, &oom);
}

/* Bytes are promised before the source is asked, so that racing requests cannot pass the limit. */
static tally_status promise(th_tracker *tracker, uint64_t size) {
    TH_TRY(th_allocator_check_alive(&tracker->allocator));
    if ((uint64_t)tracker->counts.requested_bytes + tracker->promised_bytes + size > tracker->limit)
        return TALLY_ERROR_OUT_OF_MEMORY;
    tracker->promised_bytes += size;
    tracker->calls_in_progress++;
    return TALLY_OK;
}

/* `ran_out_here` is false where an inner allocator ran out, and so has tried its own remedies. */
static tally_status attempt(th_tracker *tracker, uint64_t size, uint64_t alignment,
                            tally_stream stream, void **pointer, bool *ran_out_here) {
    th_owners_lock();
    tally_status status = unlock(promise(tracker, size));
    *ran_out_here = status == TALLY_ERROR_OUT_OF_MEMORY;
    if (status != TALLY_OK)
        return *ran_out_here ? th_tracker_fail_oom(tracker, size, TALLY_OOM_OVER_LIMIT) : status;
    void *block = NULL;
    status = tracker->source->obtain(tracker, size, alignment, stream, &block);
    *ran_out_here = status == TALLY_ERROR_OUT_OF_MEMORY && tracker->allocator.inner == NULL;

    th_owners_lock();
    if (status == TALLY_OK) {
        status = remember(tracker, block, size, stream);
        if (status == TALLY_ERROR_HOST_MEMORY) {
            th_owners_unlock();
            (void)tracker->source->give_back(tracker, block, size, stream);
            status = th_fail_host_memory();
            th_owners_lock();
        }
    }
    tracker->promised_bytes -= size;
    tracker->calls_in_progress--;
    *pointer = status == TALLY_OK ? block : NULL;
    return unlock(status);
}

/* True if another try is worthwhile. A callback that claims success and frees nothing is not called
 * again: `fewest_bytes` is the lowest figure that it has been shown. */
static TH_COLD bool relieve(th_tracker *tracker, int64_t *fewest_bytes) {
    static _Thread_local bool is_in_callback;
    tally_oom oom = TALLY_INIT(tally_oom);
    th_owners_lock();
    const tally_pressure_callback callback = tracker->pressure_callback;
    void *context = tracker->pressure_context;
    th_owners_unlock();
    if (callback == NULL || is_in_callback || tally_last_oom(&oom) != TALLY_OK ||
        oom.allocated_bytes >= *fewest_bytes || th_tracker_enter(tracker) != TALLY_OK)
        return false;
    *fewest_bytes = oom.allocated_bytes;
    is_in_callback = true;
    const bool freed = th_run_pressure_callback(callback, context, &oom);
    is_in_callback = false;
    (void)th_tracker_leave(tracker, TALLY_OK);
    (void)th_fail_oom(tracker->name, &oom); /* the callback's own calls may have replaced it */
    return freed;
}

static TH_COLD void count_oom(th_tracker *tracker, uint64_t size, tally_stream stream) {
    const th_error_text reason = th_save_message();
    if (th_tracker_enter(tracker) == TALLY_OK) {
        if (tracker->source->note_oom != NULL)
            tracker->source->note_oom(tracker, size, stream);
        th_owners_lock();
        if (tracker->books != NULL)
            tracker->books->counts.ooms++;
        th_owners_unlock();
        (void)th_tracker_leave(tracker, TALLY_OK);
    }
    th_restore_message(&reason);
}

tally_status th_tracker_alloc(tally_allocator *self, uint64_t size, uint64_t alignment,
                              tally_stream stream, void **pointer) {
    TH_TRY(th_check_not_in_callout());
    th_tracker *tracker = th_tracker_from(self);
    int64_t fewest_bytes = INT64_MAX;
    bool ran_out_here = false;
    tally_status status = TALLY_OK;
    do {
        status = attempt(tracker, size, alignment, stream, pointer, &ran_out_here);
    } while (ran_out_here && relieve(tracker, &fewest_bytes));
    if (status == TALLY_ERROR_OUT_OF_MEMORY)
        count_oom(tracker, size, stream);
    return status;
}

tally_status th_tracker_set_pressure_callback(tally_allocator *self,
                                              tally_pressure_callback callback, void *context) {
    th_tracker *tracker = th_tracker_from(self);
    TH_TRY(th_allocator_check_alive(self));
    TH_TRY(self->inner != NULL ? tally_set_pressure_callback(self->inner, callback, context)
                               : TALLY_OK);
    th_owners_lock();
    tracker->pressure_callback = callback;
    tracker->pressure_context = context;
    return unlock(TALLY_OK);
}

/* ---- Freeing ---- */

static tally_status find(const th_tracker *tracker, const void *pointer, th_ownership **record) {
    *record = th_owners_find(tracker, pointer);
    if (*record == NULL) {
        return th_fail(TALLY_ERROR_UNKNOWN_POINTER,
                       "unknown pointer %p: %s did not make it, or has freed it already", pointer,
                       tracker->name);
    }
    return TALLY_OK;
}

tally_status th_tracker_check_block(th_tracker *tracker, const void *pointer) {
    th_ownership *record = NULL;
    th_owners_lock();
    return unlock(find(tracker, pointer, &record));
}

tally_status th_tracker_free(tally_allocator *self, void *pointer) {
    TH_TRY(th_check_not_in_callout());
    th_tracker *tracker = th_tracker_from(self);
    th_ownership *record = NULL;
    th_owners_lock();
    tally_status status = find(tracker, pointer, &record);
    if (status == TALLY_OK)
        record->is_leaving = true;
    TH_TRY(unlock(status));

    status = tracker->source->give_back(tracker, pointer, record->size, record->stream);
    /* A block that was freed straight to the inner allocator is forgotten here. Its record would
     * otherwise keep the wrapper from ever being destroyed. */
    const bool was_gone = tracker->source->is_inner && (status == TALLY_ERROR_DOUBLE_FREE ||
                                                        status == TALLY_ERROR_UNKNOWN_POINTER);
    th_owners_lock();
    record->is_leaving = false;
    if (status == TALLY_OK || was_gone)
        forget(record);
    th_owners_unlock();
    if (status == TALLY_ERROR_UNKNOWN_POINTER) {
        /* TALLY_ERROR_UNKNOWN_POINTER would tell an adapter to hand the block to its framework's
         * own allocator. */
        return was_gone ? TALLY_ERROR_DOUBLE_FREE : TALLY_ERROR_CORRUPT;
    }
    return status;
}
