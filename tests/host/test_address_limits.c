/* Sharing the process's addresses with the rest of the program. */
#include "host/system.h"
#include "support/scratch.h"

#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

static void *map(void *address, int64_t size) {
    return mmap(address, (size_t)size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
}

static void under_limit(unsigned resource, void (*work)(void)) {
    const pid_t child = fork_mortal();
    if (child == 0) {
        require(setrlimit(resource, &(struct rlimit){GIB, GIB}) == 0);
        work();
        _exit(0);
    }
    assert_is(status_of_child(child), 0);
}

static void map_most_of_the_limit(void) {
    require(map(NULL, 800 * MIB) != MAP_FAILED);
}

static void a_limit_that_comes_later_finds_no_reservation_in_its_way(void **state) {
    void *blocks[] = {must_alloc(*state, 64), must_alloc(*state, 8 * MIB)};
    under_limit(RLIMIT_AS, map_most_of_the_limit);
    free_all(*state, blocks, COUNT_OF(blocks));
}

static void free_much_then_map(void) {
    static void *blocks[800];
    const uint64_t sizes[] = {800 * MIB, 8 * MIB, MIB};
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        const uint64_t count = 800 * MIB / sizes[i];
        for (size_t j = 0; j < count; j++)
            require_ok(tally_default_alloc(TALLY_CPU, sizes[i], 0, NULL, &blocks[j]));
        for (size_t j = 0; j < count; j++)
            require_ok(tally_default_free(blocks[j]));
        require(munmap(map(NULL, 800 * MIB), 800 * MIB) == 0);
    }
}

static void the_cache_leaves_a_limit_to_the_rest_of_the_program(void **state) {
    (void)state;
    under_limit(RLIMIT_AS, free_much_then_map);
    under_limit(RLIMIT_DATA, free_much_then_map);
}

static void ask_too_much_then_map(void) {
    void *block = NULL;
    require(tally_default_alloc(TALLY_CPU, 2 * GIB, 0, NULL, &block) == TALLY_ERROR_OUT_OF_MEMORY);
    tally_oom oom = TALLY_INIT(tally_oom);
    require_ok(tally_last_oom(&oom));
    require(oom.verdict == TALLY_OOM_NO_ADDRESSES);
    map_most_of_the_limit();
}

static void a_request_beyond_the_limit_takes_nothing(void **state) {
    (void)state;
    under_limit(RLIMIT_AS, ask_too_much_then_map);
}

static void the_heap_never_grows_over_a_strangers_mapping(void **state) {
    char *first = touched(*state, 8 * MIB, 1);
    char *stranger = map(first + 16 * MIB, MIB);
    if (stranger != first + 16 * MIB) {
        assert_ok(tally_free(*state, first));
        skip(); /* here the addresses are reserved */
    }
    memset(stranger, 2, MIB);
    char *second = touched(*state, 64 * MIB, 3);
    assert_ok(tally_free(*state, first));
    assert_ok(tally_free(*state, second));
    pass_seconds(20);
    warm_cache(*state, 64);
    assert_ok(tally_trim(*state));
    assert_true(holds_only(stranger, MIB, 2));
    assert_is(munmap(stranger, MIB), 0);
}

int main(void) {
    const struct CMUnitTest limits[] = {
        ON_NEW_POOL(a_limit_that_comes_later_finds_no_reservation_in_its_way),
        ON_NEW_POOL(the_cache_leaves_a_limit_to_the_rest_of_the_program),
        ON_NEW_POOL(a_request_beyond_the_limit_takes_nothing),
        ON_NEW_POOL(the_heap_never_grows_over_a_strangers_mapping),
    };
    return cmocka_run_group_tests(limits, NULL, NULL);
}
