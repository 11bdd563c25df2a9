/* Seeded random numbers that are the same on every machine. */
#ifndef TESTS_SUPPORT_RANDOM_H
#define TESTS_SUPPORT_RANDOM_H

#include <stdint.h>

/* From 0 to bound - 1, for a bound of at most 2^32. */
static inline uint64_t random_below(uint64_t *state, uint64_t bound) {
    *state = *state * UINT64_C(6364136223846793005) + UINT64_C(1442695040888963407);
    return ((*state >> 32) * bound) >> 32;
}

/* From 1 to 2^max_bits, with each power of two about as likely as any other. */
static inline int64_t random_size(uint64_t *state, unsigned max_bits) {
    const uint64_t bound = UINT64_C(2) << random_below(state, max_bits);
    return 1 + (int64_t)random_below(state, bound);
}

#endif
