/* Pages go back all the time, and no block may notice: live bytes stay, and zeros are zero. */
#include "host/system.h"
#include "support/random.h"
#include "support/scratch.h"

#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

typedef struct slot {
    void *block;
    int64_t size;
    char value;
} slot;

static slot slots[24];

static void check(const slot *self) {
    require(self->block == NULL || holds_only(self->block, self->size, self->value));
}

static void replace(slot *self, uint64_t *seed) {
    const uint64_t bounds[] = {4 * KIB, MIB, MIB, MIB, 6 * MIB, 6 * MIB, 6 * MIB, 48 * MIB};
    const uint64_t bound = bounds[random_below(seed, COUNT_OF(bounds))];
    const int64_t size = 1 + (int64_t)random_below(seed, bound);
    check(self);
    if (self->block != NULL && random_below(seed, 3) == 0) {
        require_ok(tally_host_resize(&self->block, (uint64_t)size));
        self->size = size < self->size ? size : self->size;
    } else {
        require_ok(tally_default_free(self->block));
        *self = (slot){.size = size};
        require_ok(tally_host_alloc_zeroed(1, (uint64_t)size, &self->block));
    }
    check(self);
    *self = (slot){self->block, size, (char)random_below(seed, 4)};
    require(self->block != NULL);
    memset(self->block, self->value, (size_t)size);
}

static void churn(uint64_t seed, int steps) {
    for (int step = 0; step < steps; step++) {
        replace(&slots[random_below(&seed, COUNT_OF(slots))], &seed);
        pass_seconds(random_below(&seed, 8) == 0 ? 6 : 0);
    }
    for (size_t i = 0; i < COUNT_OF(slots); i++)
        check(&slots[i]);
}

static void bytes_are_right_on_both_sides_of_a_fork(void **state) {
    churn(1, 200);
    const pid_t child = fork_mortal();
    churn(child == 0 ? 2 : 3, 100);
    if (child == 0)
        _exit(tally_verify(*state) != TALLY_OK);
    assert_is(status_of_child(child), 0);
    for (size_t i = 0; i < COUNT_OF(slots); i++)
        assert_ok(tally_default_free(slots[i].block));
}

static void pages_that_the_kernel_will_not_drop_are_cleared(void **state) {
    char *dirty = touched(*state, 40 * MIB, 1);
    const bool is_locked = mlock(dirty + 9 * MIB, 16 * KIB) == 0;
    assert_ok(tally_free(*state, dirty));
    if (!is_locked)
        skip();
    void *zeros = NULL;
    assert_ok(tally_host_alloc_zeroed(40, MIB, &zeros));
    assert_ptr_equal(zeros, dirty);
    assert_true(holds_only(zeros, 40 * MIB, 0));
    assert_ok(tally_free(*state, zeros));
}

int main(void) {
    const struct CMUnitTest contents[] = {
        ON_NEW_POOL(bytes_are_right_on_both_sides_of_a_fork),
        ON_NEW_POOL(pages_that_the_kernel_will_not_drop_are_cleared),
    };
    return cmocka_run_group_tests(contents, NULL, NULL);
}
