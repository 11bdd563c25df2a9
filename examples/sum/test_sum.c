/* Proves, with a counting override, that the kernel allocates nothing and that its front door
 * allocates exactly its output. The code under test knows nothing of the override. */
#include "sum.h"

#include <stdio.h>
#include <stdlib.h>
#include <tallyheap/allocator.h>

#define CHECK(condition) ((condition) ? (void)0 : fail(#condition, __LINE__))

static void fail(const char *condition, int line) {
    fprintf(stderr, "line %d: %s is false (last error: %s)\n", line, condition, tally_last_error());
    exit(1);
}

static tally_counts counts_of(tally_allocator *counter) {
    tally_counts counts = TALLY_INIT(tally_counts);
    CHECK(tally_get_counts(counter, &counts) == TALLY_OK);
    return counts;
}

int main(void) {
    const matrix input = {(const float[]){1, 2, 3, 4, 5, 6}, .rows = 2, .columns = 3};
    tally_allocator *inner, *counter, *previous;
    CHECK(tally_default_allocator(TALLY_CPU, &inner) == TALLY_OK);
    CHECK(tally_counting_create(inner, &counter) == TALLY_OK);
    CHECK(tally_set_device_override(TALLY_CPU, counter, &previous) == TALLY_OK);

    float given[2] = {0};
    sum_rows_into(input, given);
    CHECK(given[0] == 6 && given[1] == 15);
    CHECK(counts_of(counter).num_allocs == 0);

    float *made = NULL;
    CHECK(sum_rows(input, &made) == TALLY_OK);
    CHECK(made[0] == 6 && made[1] == 15);
    const tally_counts counts = counts_of(counter);
    CHECK(counts.num_allocs == 1 && counts.num_frees == 0);
    CHECK(counts.requested_bytes == sizeof given);

    /* The output outlives the override, and still goes back through it. */
    CHECK(tally_set_device_override(TALLY_CPU, previous, NULL) == TALLY_OK);
    CHECK(tally_default_free(made) == TALLY_OK);
    CHECK(counts_of(counter).requested_bytes == 0);
    CHECK(tally_allocator_destroy(counter) == TALLY_OK);

    printf("kernel: no allocation; front door: one, of %lld bytes\n",
           (long long)counts.requested_bytes);
    return 0;
}
