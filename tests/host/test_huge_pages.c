/* Which addresses the kernel is asked to give huge pages. */
#include "host/system.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static int64_t advised_bytes(const void *block, int64_t size) {
    if (access("/sys/kernel/mm/transparent_hugepage", F_OK) != 0)
        skip();
    FILE *maps = fopen("/proc/self/smaps", "r");
    require(maps != NULL);
    const int64_t first = (intptr_t)block, last = first + size;
    int64_t advised = 0, overlap = 0;
    for (char line[512], *rest; fgets(line, sizeof line, maps) != NULL;) {
        const int64_t start = strtoll(line, &rest, 16);
        if (*rest == '-') {
            const int64_t end = strtoll(rest + 1, NULL, 16);
            overlap = (end < last ? end : last) - (start > first ? start : first);
        } else if (strncmp(line, "VmFlags:", 8) == 0 && strstr(line, " hg") && overlap > 0) {
            advised += overlap;
        }
    }
    fclose(maps);
    return advised;
}

static int64_t advised_in_new_block(tally_allocator *pool, int64_t size) {
    void *block = must_alloc(pool, size);
    const int64_t advised = advised_bytes(block, size);
    assert_ok(tally_free(pool, block));
    return advised;
}

static void only_large_blocks_are_advised_whatever_lay_there_before(void **state) {
    void *blocks[20];
    for (int round = 0; round < 2; round++) {
        for (size_t i = 0; i < COUNT_OF(blocks); i++) {
            const int64_t size = i % 4 == 0 ? MIB : 4 * MIB - KIB;
            blocks[i] = must_alloc(*state, size);
            assert_is(advised_bytes(blocks[i], size), 0);
        }
        free_all(*state, blocks, COUNT_OF(blocks));
        if (round == 0)
            assert_is(advised_in_new_block(*state, 40 * MIB), 36 * MIB);
    }
}

static void the_option_holds_for_cached_and_for_new_pages(void **state) {
    assert_is(advised_in_new_block(*state, 40 * MIB), 36 * MIB);
    assert_ok(tally_configure(*state, "huge_pages:False"));
    assert_is(advised_in_new_block(*state, 40 * MIB), 0);
    assert_is(advised_in_new_block(*state, 80 * MIB), 0);
}

static void pages_that_went_back_are_advised_again(void **state) {
    void *fence = must_alloc(*state, 2 * MIB);
    for (int round = 0; round < 2; round++) {
        assert_is(advised_in_new_block(*state, 40 * MIB), 36 * MIB);
        assert_ok(tally_trim(*state));
    }
    assert_ok(tally_free(*state, fence));
}

int main(void) {
    const struct CMUnitTest huge[] = {
        ON_NEW_POOL(only_large_blocks_are_advised_whatever_lay_there_before),
        ON_NEW_POOL(the_option_holds_for_cached_and_for_new_pages),
        ON_NEW_POOL(pages_that_went_back_are_advised_again),
    };
    return cmocka_run_group_tests(huge, NULL, NULL);
}
