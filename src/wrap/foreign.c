/* Allocators that the caller implements. */
#include "base/sized.h"
#include "ledger/scopes.h"
#include "wrap/owners.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

typedef struct foreign {
    tally_allocator_callbacks callbacks;
    th_books books;
    /* For its observer. The owners' lock guards the last two. */
    _Atomic uint64_t readings;
    uint64_t latest_reading, committed;
} foreign;

static const tally_allocator_callbacks *callbacks_of(const th_tracker *tracker) {
    const foreign *state = tracker->source_state;
    return &state->callbacks;
}

/* An override whose callback uses the front door calls itself, until the stack overflows. */
enum { DEEPEST_NESTING = 64 };
static _Thread_local struct {
    unsigned depth;
    bool is_endless;
} nesting;

/* The message is cleared, so that one found afterwards is the callback's own. */
static bool descend(void) {
    th_clear_message();
    nesting.is_endless =
        nesting.depth > 0 && (nesting.is_endless || nesting.depth == DEEPEST_NESTING);
    nesting.depth++;
    return !nesting.is_endless;
}

static tally_status ascend(tally_status status) {
    nesting.depth--;
    return status;
}

#define INVOKE(tracker, callback, ...)                                                             \
    ascend(descend() ? callbacks_of(tracker)->callback(__VA_ARGS__) : TALLY_ERROR_IN_USE)

static tally_status result_of(const th_tracker *tracker, const char *callback,
                              tally_status status) {
    if (status == TALLY_OK)
        return TALLY_OK;
    if (nesting.is_endless) {
        return th_fail(status, "`%s` of %s calls itself through the library without end", callback,
                       tracker->name);
    }
    const char *reason = tally_last_error();
    return th_fail(status, "`%s` of %s failed with status %" PRId32 " (%s)%s%s", callback,
                   tracker->name, status, tally_status_name(status), reason[0] != '\0' ? ": " : "",
                   reason);
}

#define CALL(tracker, callback, ...)                                                               \
    result_of(tracker, #callback, INVOKE(tracker, callback, __VA_ARGS__))

static tally_status get_stats(th_tracker *self, tally_stats *stats);

static void report(const th_tracker *self, uint32_t kind, const void *pointer, uint64_t size,
                   tally_stream stream) {
    const tally_event event = {.struct_size = sizeof event,
                               .kind = kind,
                               .address = th_address_of(pointer),
                               .size = size,
                               .requested = size,
                               .stream = stream};
    if (callbacks_of(self)->observer != NULL)
        (void)tally_observer_report(callbacks_of(self)->observer, &event);
}

/* Readings of the cache may end out of order. The one that began last covers every call that had
 * ended by then, so an earlier one does not replace it. */
static void report_committed(th_tracker *self, uint64_t reading, uint64_t committed) {
    foreign *state = self->source_state;
    th_owners_lock();
    if (reading > state->latest_reading) {
        state->latest_reading = reading;
        if (committed > state->committed)
            report(self, TALLY_EVENT_COMMIT, NULL, committed - state->committed, NULL);
        else if (committed < state->committed)
            report(self, TALLY_EVENT_RELEASE, NULL, state->committed - committed, NULL);
        state->committed = committed;
    }
    th_owners_unlock();
}

/* Reports the allocator's committed bytes after a call. That call's status and message stand,
 * whatever `get_stats` does. */
static tally_status follow_cache(th_tracker *self, tally_status status) {
    foreign *state = self->source_state;
    if (state->callbacks.observer == NULL || !self->has_cache)
        return status;
    const th_error_text message = th_save_message();
    const uint64_t reading = ++state->readings;
    tally_stats stats = TALLY_INIT(tally_stats);
    if (get_stats(self, &stats) == TALLY_OK &&
        (uint64_t)stats.committed.all.current < TH_MAX_SIZE / 2)
        report_committed(self, reading, (uint64_t)stats.committed.all.current);
    th_restore_message(&message);
    return status;
}

static tally_status give_back(th_tracker *self, void *pointer, uint64_t size, tally_stream stream) {
    /* First, since another thread may get the address at once. */
    report(self, TALLY_EVENT_FREE, pointer, size, stream);
    const tally_status status =
        CALL(self, free, callbacks_of(self)->context, pointer, size, stream);
    if (status != TALLY_OK)
        report(self, TALLY_EVENT_ALLOC, pointer, size, stream);
    return follow_cache(self, status);
}

static tally_status obtain(th_tracker *self, uint64_t size, uint64_t alignment, tally_stream stream,
                           void **pointer) {
    const tally_status status = follow_cache(
        self, INVOKE(self, alloc, callbacks_of(self)->context, size, alignment, stream, pointer));
    if (status == TALLY_ERROR_OUT_OF_MEMORY) {
        const bool is_passed_on = self->allocator.inner != NULL && tally_last_error()[0] != '\0';
        return is_passed_on ? status : th_tracker_fail_oom(self, size, 0);
    }
    TH_TRY(result_of(self, "alloc", status));
    if (*pointer == NULL)
        return th_fail(TALLY_ERROR_CORRUPT, "`alloc` of %s succeeded, but gave NULL", self->name);
    report(self, TALLY_EVENT_ALLOC, *pointer, size, stream);
    if (alignment != 0 && th_address_of(*pointer) % alignment != 0) {
        (void)give_back(self, *pointer, size, stream);
        return th_fail(TALLY_ERROR_BAD_ALIGNMENT,
                       "`alloc` of %s gave %p, which is not aligned to %" PRIu64 " bytes",
                       self->name, *pointer, alignment);
    }
    return TALLY_OK;
}

static void note_oom(th_tracker *self, uint64_t size, tally_stream stream) {
    report(self, TALLY_EVENT_OOM, NULL, size, stream);
}

static void close_source(th_tracker *self) {
    const tally_allocator_callbacks *callbacks = callbacks_of(self);
    if (callbacks->close != NULL)
        callbacks->close(callbacks->context);
    report_committed(self, UINT64_MAX, 0);
    th_owners_lock();
    th_scopes_detach(self->books);
    th_owners_unlock();
    free(self->source_state);
}

static tally_status fail_unable(const th_tracker *tracker, const char *operation) {
    return th_fail(TALLY_ERROR_UNSUPPORTED, "%s does not support %s", tracker->name, operation);
}

static tally_status declare_use(th_tracker *self, void *pointer, tally_stream stream) {
    TH_TRY(th_tracker_check_block(self, pointer));
    if (callbacks_of(self)->declare_use != NULL)
        return CALL(self, declare_use, callbacks_of(self)->context, pointer, stream);
    tally_allocator *inner = self->allocator.inner;
    return inner != NULL ? tally_declare_use(inner, pointer, stream)
                         : fail_unable(self, "declare_use");
}

static tally_status on_declare_use(tally_allocator *self, void *pointer, tally_stream stream) {
    th_tracker *tracker = th_tracker_from(self);
    TH_TRY(th_tracker_enter(tracker));
    return th_tracker_leave(tracker, declare_use(tracker, pointer, stream));
}

static tally_status on_configure(tally_allocator *self, const char *options) {
    return self->inner != NULL ? tally_configure(self->inner, options)
                               : fail_unable(th_tracker_from(self), "configure");
}

static void unset_what_a_cache_changes(tally_stats *stats) {
    stats->allocated = stats->pending = stats->cached = stats->committed = TH_UNSET_QUANTITY;
    stats->num_cache_hits = stats->num_retries = TALLY_UNSET;
    stats->num_driver_allocs = stats->num_driver_frees = TALLY_UNSET;
}

static tally_status get_stats(th_tracker *self, tally_stats *stats) {
    const tally_allocator_callbacks *callbacks = callbacks_of(self);
    if (callbacks->get_stats == NULL && self->allocator.inner != NULL)
        return tally_get_stats(self->allocator.inner, stats);
    th_owners_lock();
    th_books_read(self->books, stats);
    th_owners_unlock();
    if (callbacks->get_stats == NULL)
        return TALLY_OK;
    unset_what_a_cache_changes(stats);
    return CALL(self, get_stats, callbacks->context, stats);
}

static tally_status on_get_stats(tally_allocator *self, tally_stats *stats) {
    th_tracker *tracker = th_tracker_from(self);
    TH_TRY(th_tracker_enter(tracker));
    return th_tracker_leave(tracker, get_stats(tracker, stats));
}

/* The calls that take no argument go to their callback, or else to the inner allocator. */
typedef tally_status (*plain_callback)(void *context);

typedef struct plain_call {
    const char *name;
    size_t callback_offset;
    tally_status (*on_inner)(tally_allocator *inner);
    void (*on_books)(th_books *books);
} plain_call;

#define PLAIN_CALL(name, on_books)                                                                 \
    ((plain_call){#name, offsetof(tally_allocator_callbacks, name), tally_##name, on_books})

static tally_status pass_on(tally_allocator *self, plain_call call) {
    th_tracker *tracker = th_tracker_from(self);
    TH_TRY(th_tracker_enter(tracker));
    const tally_allocator_callbacks *callbacks = callbacks_of(tracker);
    const plain_callback callback =
        *(const plain_callback *)(const void *)((const char *)callbacks + call.callback_offset);
    tally_status status = TALLY_OK;
    if (callback != NULL) {
        status = result_of(tracker, call.name,
                           ascend(descend() ? callback(callbacks->context) : TALLY_ERROR_IN_USE));
    } else if (self->inner != NULL) {
        status = call.on_inner(self->inner);
    }
    if (status == TALLY_OK && call.on_books != NULL) {
        th_owners_lock();
        call.on_books(tracker->books);
        th_owners_unlock();
    }
    return th_tracker_leave(tracker, follow_cache(tracker, status));
}

static tally_status on_trim(tally_allocator *self) {
    return pass_on(self, PLAIN_CALL(trim, NULL));
}

static tally_status on_reset_peaks(tally_allocator *self) {
    return pass_on(self, PLAIN_CALL(reset_peaks, th_books_reset_peaks));
}

static tally_status on_reset_cumulative(tally_allocator *self) {
    return pass_on(self, PLAIN_CALL(reset_cumulative, th_books_reset_cumulative));
}

static const th_source callback_source = {
    .obtain = obtain, .give_back = give_back, .close = close_source, .note_oom = note_oom};

static const th_allocator_ops foreign_ops = {
    .name = "foreign",
    .alloc = th_tracker_alloc,
    .free = th_tracker_free,
    .destroy = th_tracker_destroy,
    .declare_use = on_declare_use,
    .trim = on_trim,
    .configure = on_configure,
    .get_stats = on_get_stats,
    .reset_peaks = on_reset_peaks,
    .reset_cumulative = on_reset_cumulative,
    .verify = th_tracker_verify,
    .set_pressure_callback = th_tracker_set_pressure_callback,
};

tally_status tally_allocator_create(const tally_allocator_callbacks *callbacks,
                                    tally_allocator **allocator) {
    if (allocator == NULL)
        return th_fail_null("allocator");
    *allocator = NULL;
    tally_allocator_callbacks copy;
    TH_TRY(th_sized_read(&copy, sizeof copy, callbacks, "callbacks"));
    if (copy.alloc == NULL || copy.free == NULL)
        return th_fail_null(copy.alloc == NULL ? "callbacks->alloc" : "callbacks->free");
    if (copy.observer != NULL && copy.inner != NULL) {
        return th_fail(TALLY_ERROR_INVALID_ARGUMENT,
                       "a wrapper cannot have an observer: its blocks would count twice");
    }
    foreign *state = calloc(1, sizeof *state);
    if (state == NULL)
        return th_fail_host_memory();
    state->callbacks = copy;
    th_tracker model = {.allocator = {.ops = &foreign_ops, .inner = copy.inner},
                        .source = &callback_source,
                        .source_state = state,
                        .books = &state->books,
                        .has_cache = copy.get_stats != NULL,
                        .limit = TH_NO_LIMIT};
    (void)snprintf(model.name, sizeof model.name, "allocator '%.48s'",
                   copy.name != NULL ? copy.name : "unnamed");
    const tally_status status = th_tracker_create(&model, allocator);
    if (status != TALLY_OK) {
        free(state);
        return status;
    }
    return follow_cache(th_tracker_from(*allocator), TALLY_OK);
}
