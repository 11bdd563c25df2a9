/* A stand-in for somebody else's allocator, and shorthands that fail the test on any error. */
#ifndef TESTS_OVERRIDES_VENDOR_H
#define TESTS_OVERRIDES_VENDOR_H

#include "support/rig.h"

#include <stdatomic.h>
#include <tallyheap/allocator.h>

typedef struct vendor {
    _Atomic int64_t live_bytes;
    int closes;
    tally_status alloc_answer, free_answer;
    int64_t capacity; /* or 0 for no bound */
} vendor;

/* Only alloc, free and close. Its memory comes from malloc, and is never zero. */
tally_allocator_callbacks vendor_callbacks(vendor *self);
tally_allocator *vendor_open(vendor *self);

tally_allocator *allocator_from(tally_allocator_callbacks callbacks);
tally_allocator *counting_over(tally_allocator *inner);
tally_allocator *limit_over(tally_allocator *inner, int64_t limit);
tally_allocator *default_of(tally_device device);
/* Returns the previous override. */
tally_allocator *override_with(tally_device device, tally_allocator *allocator);
void *from_front_door(tally_device device, int64_t size);
/* As expect_oom, for allocators whose figures differ from their books. */
tally_oom refusal_of(tally_allocator *allocator, int64_t size, int64_t verdict);
tally_counts counts_of(tally_allocator *allocator);

#define assert_counts(allocator, allocs, frees, bytes)                                             \
    (assert_is(counts_of(allocator).num_allocs, allocs),                                           \
     assert_is(counts_of(allocator).num_frees, frees),                                             \
     assert_is(counts_of(allocator).requested_bytes, bytes))
#define assert_fails(status, text, call)                                                           \
    (assert_status(status, call), assert_contains(tally_last_error(), text))

#endif
