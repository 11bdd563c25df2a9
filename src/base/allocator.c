/* The public calls on an allocator: they check arguments, then pass the call on. */
#include "base/allocator.h"

#include "base/sized.h"

#include <inttypes.h>

static TH_COLD tally_status fail_unable(const tally_allocator *allocator, const char *operation) {
    if (allocator == NULL)
        return th_fail_null("allocator");
    return th_fail(TALLY_ERROR_UNSUPPORTED, "a %s allocator does not support %s",
                   allocator->ops->name, operation);
}

#define REQUIRE(allocator, operation)                                                              \
    do {                                                                                           \
        if ((allocator) == NULL || (allocator)->ops->operation == NULL) {                          \
            return fail_unable(allocator, #operation);                                             \
        }                                                                                          \
        TH_TRY(th_check_not_in_callout());                                                         \
    } while (0)

static bool is_valid_alignment(uint64_t alignment) {
    return (alignment & ((alignment - 1) | ~(2 * TH_MAX_ALIGNMENT - 1))) == 0;
}

/* Every request that never reaches the allocator: the bad ones, and zero bytes. */
static TH_COLD tally_status settle_request(const tally_allocator *allocator, uint64_t size,
                                           uint64_t alignment, void **pointer) {
    if (pointer == NULL)
        return th_fail_null("pointer");
    *pointer = NULL;
    if (allocator == NULL)
        return th_fail_null("allocator");
    if (!is_valid_alignment(alignment)) {
        return th_fail(TALLY_ERROR_BAD_ALIGNMENT,
                       "alignment %" PRIu64 " is not a power of two up to 1 GiB", alignment);
    }
    if (size > TH_MAX_SIZE) {
        return th_fail(TALLY_ERROR_SIZE_OVERFLOW,
                       "a size of %" PRIu64 " bytes overflows the largest request, 2^54 bytes",
                       size);
    }
    return TALLY_OK;
}

/* Each table is complete before the allocator is shared, so the warm path needs no barrier. */
TH_INLINE const th_allocator_ops *ops_of(const tally_allocator *allocator) {
    return atomic_load_explicit(&allocator->ops, memory_order_relaxed);
}

tally_status tally_alloc(tally_allocator *allocator, uint64_t size, uint64_t alignment,
                         tally_stream stream, void **pointer) {
    if (TH_UNLIKELY(allocator == NULL || pointer == NULL || size - 1 >= TH_MAX_SIZE ||
                    !is_valid_alignment(alignment)))
        return settle_request(allocator, size, alignment, pointer);
    *pointer = NULL;
    return ops_of(allocator)->alloc(allocator, size, alignment, stream, pointer);
}

tally_status tally_free(tally_allocator *allocator, void *pointer) {
    if (TH_UNLIKELY(allocator == NULL))
        return fail_unable(allocator, "free");
    return TH_LIKELY(pointer != NULL) ? ops_of(allocator)->free(allocator, pointer) : TALLY_OK;
}

tally_status th_pointer_beneath(tally_allocator *allocator, void **pointer) {
    TH_TRY(th_check_not_in_callout());
    for (; allocator != NULL; allocator = allocator->inner)
        if (allocator->ops->inner_pointer != NULL)
            *pointer = allocator->ops->inner_pointer(allocator, *pointer);
    return TALLY_OK;
}

tally_status th_allocator_check_unheld(const tally_allocator *allocator) {
    if (atomic_load(&allocator->overrides) > 0)
        return th_fail(TALLY_ERROR_IN_USE, "the allocator is an override: replace it first");
    if (atomic_load(&allocator->wrappers) > 0) {
        return th_fail(TALLY_ERROR_IN_USE,
                       "the allocator has a wrapper over it: destroy the wrapper first");
    }
    return TALLY_OK;
}

tally_status tally_allocator_destroy(tally_allocator *allocator) {
    REQUIRE(allocator, destroy);
    TH_TRY(th_allocator_check_unheld(allocator));
    return allocator->ops->destroy(allocator);
}

tally_status tally_declare_use(tally_allocator *allocator, void *pointer, tally_stream stream) {
    REQUIRE(allocator, declare_use);
    return pointer != NULL ? allocator->ops->declare_use(allocator, pointer, stream) : TALLY_OK;
}

tally_status tally_trim(tally_allocator *allocator) {
    REQUIRE(allocator, trim);
    return allocator->ops->trim(allocator);
}

tally_status tally_configure(tally_allocator *allocator, const char *options) {
    REQUIRE(allocator, configure);
    return allocator->ops->configure(allocator, options);
}

tally_status tally_get_stats(tally_allocator *allocator, tally_stats *stats) {
    REQUIRE(allocator, get_stats);
    tally_stats whole = TALLY_INIT(tally_stats);
    TH_TRY(allocator->ops->get_stats(allocator, &whole));
    return th_sized_write(stats, &whole, sizeof whole, "stats");
}

tally_status tally_reset_peaks(tally_allocator *allocator) {
    REQUIRE(allocator, reset_peaks);
    return allocator->ops->reset_peaks(allocator);
}

tally_status tally_reset_cumulative(tally_allocator *allocator) {
    REQUIRE(allocator, reset_cumulative);
    return allocator->ops->reset_cumulative(allocator);
}

tally_status tally_verify(tally_allocator *allocator) {
    REQUIRE(allocator, verify);
    return allocator->ops->verify(allocator);
}

tally_status tally_set_pressure_callback(tally_allocator *allocator,
                                         tally_pressure_callback callback, void *context) {
    REQUIRE(allocator, set_pressure_callback);
    return allocator->ops->set_pressure_callback(allocator, callback, context);
}
