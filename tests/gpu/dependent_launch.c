/* A stitch gives memory a second address. CUDA promises that two addresses agree only for a grid
 * that starts after the earlier one has ended, and a programmatic dependent starts before. */
#include "rig.h"

#include <stdio.h>

_Static_assert((int)HOLES <= (int)MOST_PRIMARY_BLOCKS, "one grid uses all the freed blocks");

/* The primary reads and writes the freed blocks at their old addresses, while its dependent is
 * resident and has their memory at a new one. True if it came to that. */
static bool overlap_on_a_stitch(uint32_t seed, bool synchronize) {
    const comb row = take_comb(seed);
    work_launch_primary(producer, row.freed, HOLES);
    comparisons_queued += HOLES;
    for (size_t i = 0; i < HOLES; i++)
        give(row.freed[i]);
    const pattern large = take(producer, HOLES * BLOCK, seed + 2 * HOLES);
    work_launch_dependent(producer, large, synchronize);
    compare(producer, large);
    /* With less than all three sets of blocks need, two of them share memory. */
    const bool is_stitched = books().committed.all.current < (int64_t)(3 * HOLES * BLOCK);
    const bool did_overlap = work_did_overlap(producer);
    give(large);
    give_rest_of(&row);
    printf("         %s, and the grids %s\n", is_stitched ? "stitched" : "not stitched",
           did_overlap ? "overlapped" : "did not overlap");
    return is_stitched && did_overlap;
}

/* The first round maps between the two launches, which may keep them apart. Later ones are warm. */
static const char *repeat(bool synchronize) {
    enum { ROUNDS = 3, SEEDS_PER_ROUND = 100 };
    bool was_tried = false;
    for (uint32_t round = 0; round < ROUNDS; round++)
        was_tried |= overlap_on_a_stitch(round * SEEDS_PER_ROUND, synchronize);
    return was_tried ? NULL : inconclusive("the grids never overlapped on stitched memory");
}

static const char *hasty_dependent(void) {
    return repeat(false);
}

static const char *correct_dependent(void) {
    return repeat(true);
}

int check_dependent_launch(void) {
    static const scenario scenarios[] = {
        {"control: a dependent grid that does not wait corrupts data", hasty_dependent,
         "undeclared_uses:True", true},
        {"a stitch under a dependent launch, by PyTorch's rule", correct_dependent,
         "undeclared_uses:True", false},
        {"a stitch under a dependent launch, by C's rule", correct_dependent, NULL, false},
    };
    const char *lack = work_lacks_dependent_launch();
    if (lack != NULL) {
        printf("skipped  programmatic dependent launch: %s\n", lack);
        return 0;
    }
    return run_scenarios(scenarios, COUNT_OF(scenarios));
}
