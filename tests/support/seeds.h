/* Running a random test over many seeds, and saying where it failed. */
#ifndef TESTS_SUPPORT_SEEDS_H
#define TESTS_SUPPORT_SEEDS_H

#include "check.h"
#include "random.h"

#include <stdlib.h>

static struct {
    uint64_t seed;
    int operation; /* 0 outside a run */
} position;

static inline uint64_t number_from_environment(const char *name, uint64_t otherwise) {
    const char *text = getenv(name);
    return text ? strtoull(text, NULL, 10) : otherwise;
}

static inline uint64_t first_seed(void) {
    return number_from_environment("TALLYHEAP_TEST_SEED", 1);
}

static inline uint64_t seed_count(uint64_t usual) {
    return number_from_environment("TALLYHEAP_TEST_SEEDS",
                                   getenv("TALLYHEAP_TEST_SEED") ? 1 : usual);
}

#define EACH_SEED(usual)                                                                           \
    for (position.seed = first_seed(); position.seed < first_seed() + seed_count(usual);           \
         position.seed++)

/* A cmocka teardown. */
static inline int name_the_failing_seed(void **state) {
    (void)state;
    if (position.operation != 0)
        print_error("Failed at operation %d with TALLYHEAP_TEST_SEED=%llu\n", position.operation,
                    (unsigned long long)position.seed);
    return 0;
}

#endif
