/* Out of memory is the last word: with nothing changed, the same request fails again. Otherwise the
 * pool had a remedy that it did not try. Seeds are chosen as in test_random_streams.c. */
#include "support/rig.h"
#include "support/seeds.h"

#include <stdio.h>

enum { OPERATIONS = 1500, SLOTS = 64, DEFAULT_SEEDS = 200 };

static int64_t pick_size(uint64_t *random) {
    return random_size(random, random_below(random, 4) == 0 ? 21 : 26);
}

/* Returns whether the request was refused. */
static bool allocate(const rig *r, int64_t size, tally_stream stream, void **block) {
    const tally_status status = tally_alloc(r->pool, (uint64_t)size, 0, stream, block);
    if (status == TALLY_OK) {
        rig_write(r, stream, *block, size);
        return false;
    }
    assert_int_equal(status, TALLY_ERROR_OUT_OF_MEMORY);
    assert_status(TALLY_ERROR_OUT_OF_MEMORY,
                  tally_alloc(r->pool, (uint64_t)size, 0, stream, block));
    return true;
}

static int count_refusals(const char *device_kind, uint64_t seed) {
    uint64_t random = seed;
    char options[128];
    (void)snprintf(options, sizeof options, "%s,capacity:%dMiB,lag:%d", device_kind,
                   64 + 16 * (int)random_below(&random, 16), 1 << random_below(&random, 10));
    rig r = rig_open(RIG_SIM, options, seed % 2 ? "undeclared_uses:True" : NULL);
    const uint64_t streams = UINT64_C(1) << random_below(&random, 5);
    void *blocks[SLOTS] = {0};
    int refusals = 0;
    for (position.operation = 1; position.operation <= OPERATIONS; position.operation++) {
        void **block = &blocks[random_below(&random, SLOTS)];
        if (*block != NULL) {
            free_all(r.pool, block, 1);
        } else {
            const int64_t size = pick_size(&random);
            refusals += allocate(&r, size, stream_number(random_below(&random, streams)), block);
        }
    }
    free_all(r.pool, blocks, SLOTS);
    rig_close(&r);
    return refusals;
}

static void a_refused_request_is_refused_again(void **state) {
    int refusals = 0;
    EACH_SEED(DEFAULT_SEEDS) {
        refusals += count_refusals(*state, position.seed);
    }
    position.operation = 0;
    assert_at_least(refusals, 1);
}

int main(void) {
    const struct CMUnitTest final_failures[] = {
        {"with aliasing", a_refused_request_is_refused_again, NULL, name_the_failing_seed,
         "aliasing:True"},
        {"by moving", a_refused_request_is_refused_again, NULL, name_the_failing_seed,
         "aliasing:False"},
        {"on segments", a_refused_request_is_refused_again, NULL, name_the_failing_seed,
         "virtual_memory:False"},
    };
    return cmocka_run_group_tests(final_failures, NULL, NULL);
}
