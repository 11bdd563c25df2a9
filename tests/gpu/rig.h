/* Kernels write numbered patterns into blocks, and other kernels count the words that differ. */
#ifndef TESTS_GPU_RIG_H
#define TESTS_GPU_RIG_H

#include "parts.h"
#include "work.h"

#define BLOCK (32 * MIB)
enum { HOLES = 4 };

typedef struct scenario {
    const char *name;
    const char *(*run)(void); /* gives what went wrong apart from the data, or NULL */
    const char *options;
    bool must_corrupt;
} scenario;

/* Every other block of a row. Once `freed` are freed, only a stitch makes one block of them. */
typedef struct comb {
    pattern freed[HOLES], kept[HOLES];
} comb;

extern tally_allocator *pool; /* new for each scenario */
extern void *producer, *consumer, *outsider;
extern unsigned long long comparisons_queued;

pattern take(void *stream, uint64_t size, uint32_t seed);
pattern take_written(void *stream, uint64_t size, uint32_t seed);
void give(pattern block);
void compare(void *stream, pattern expected);
tally_stats books(void);

/* On the producer, which has finished writing it. Its seeds start at `seed`. */
comb take_comb(uint32_t seed);
/* Compares the blocks that were kept, and frees them. */
void give_rest_of(const comb *row);

/* For a scenario to return if the device gave it no chance to see a fault. */
const char *inconclusive(const char *reason);
/* Returns the number that failed. */
int run_scenarios(const scenario *scenarios, size_t count);

#endif
