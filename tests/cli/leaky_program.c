/* Records five steps with native stacks to the file named, and keeps a block in each. */
#include <tallyheap/events.h>

#include <stddef.h>

__attribute__((noinline)) static int keep_a_block(tally_allocator *pool) {
    void *block = NULL;
    return tally_alloc(pool, 4096, 0, NULL, &block) != TALLY_OK; /* leaks */
}

int main(int argc, char **argv) {
    tally_allocator *pool = NULL;
    int failed = argc != 2 || tally_default_allocator(TALLY_CPU, &pool) ||
                 tally_record_start(argv[1], "stacks:native");
    for (int step = 0; step < 5 && !failed; step++)
        failed = keep_a_block(pool) || tally_step(0);
    return failed || tally_record_stop();
}
