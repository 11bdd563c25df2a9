/* Programs drawn at random, faults and mistakes included. TALLYHEAP_TEST_SEEDS=N tries more. */
#include "host_faults.h"
#include "program.h"
#include "support/seeds.h"

enum { STEPS = 300, DEFAULT_SEEDS = 40 };

static step draw(uint64_t *random) {
    static const uint8_t common[] = {ALLOC, ALLOC, FREE, FREE, SHARE};
    step now = {.slot = (uint8_t)random_below(random, 16),
                .stream = (uint8_t)random_below(random, 160),
                .amount = (uint8_t)random_below(random, random_below(random, 4) == 0 ? 256 : 10)};
    now.action = random_below(random, 2) == 0 ? common[random_below(random, COUNT_OF(common))]
                                              : (uint8_t)random_below(random, ACTION_COUNT);
    if (now.action == FAIL_DRIVER || now.action == FAIL_HOST)
        now.amount %= 4;
    return now;
}

static void no_program_loses_anything(void **state) {
    position.operation = STEPS;
    EACH_SEED(DEFAULT_SEEDS) {
        uint64_t random = position.seed;
        step steps[STEPS];
        for (size_t i = 0; i < STEPS; i++)
            steps[i] = draw(&random);
        assert_at_least(run_program(*state, (driver_fault){0}, steps, STEPS).refusals, 1);
        assert_at_most((int64_t)host_live_count(), MOST_LASTING_ALLOCATIONS);
    }
    position.operation = 0;
}

#define ON_DEVICE(options)                                                                         \
    {                                                                                              \
        options, no_program_loses_anything, NULL, name_the_failing_seed,                           \
            "capacity:48MiB,lag:200," options                                                      \
    }

int main(void) {
    const struct CMUnitTest random_programs[] = {
        ON_DEVICE("aliasing:True"),
        ON_DEVICE("aliasing:False"),
        ON_DEVICE("virtual_memory:False"),
    };
    return cmocka_run_group_tests(random_programs, NULL, NULL);
}
