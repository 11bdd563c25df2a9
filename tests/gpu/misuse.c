/* `gpu-misuse [MISTAKE]` has a kernel make one mistake inside a pool, or none. It is meant to run
 * under compute-sanitizer, which can see the mistake only through the pool's NVTX annotations. */
#include "work.h"

#include <tallyheap/tallyheap.h>

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { SMALL_WORDS = 256, LARGE_WORDS = 5 << 20, ROUNDS = 4 };

static tally_allocator *pool;
static void *stream;

static void must(tally_status status) {
    if (status != TALLY_OK) {
        fprintf(stderr, "%s\n", tally_last_error());
        exit(2);
    }
}

static pattern written_block(size_t words) {
    void *block = NULL;
    must(tally_alloc(pool, words * sizeof(uint32_t), 0, stream, &block));
    const pattern whole = {block, words, 1};
    work_write(stream, whole);
    return whole;
}

int main(int argc, char **argv) {
    char device[256];
    const char *mistake = argc > 1 ? argv[1] : "none";
    const bool overruns = strcmp(mistake, "overrun") == 0;
    const bool reads_freed = strcmp(mistake, "use-after-free") == 0;
    if (!overruns && !reads_freed && strcmp(mistake, "none") != 0) {
        fprintf(stderr, "Usage: gpu-misuse [none|overrun|use-after-free]\n");
        return 2;
    }
    if (!work_start(device, sizeof device)) {
        printf("skipped  CUDA's runtime cannot start: %s\n", device);
        return 2;
    }
    stream = work_create_stream();
    must(tally_default_allocator(TALLY_DEVICE(TALLY_KIND_CUDA, 0), &pool));
    const pattern small = written_block(SMALL_WORDS);
    const pattern neighbour = written_block(SMALL_WORDS);
    /* Each of these spans several mappings, and needs the pool to grow. */
    for (size_t round = 1; round <= ROUNDS; round++) {
        const pattern large = written_block(round * LARGE_WORDS);
        work_compare(stream, large);
        must(tally_free(pool, large.start));
    }
    work_compare(stream, neighbour);
    const comparisons found = work_collect();
    if (found.blocks != ROUNDS + 1 || found.wrong_words != 0)
        return 1;
    /* A finding ends the context, so one that comes before this line is not about the mistake. */
    puts("The correct work has ended.");
    fflush(stdout);
    if (overruns)
        work_write(stream, (pattern){small.start, SMALL_WORDS + 1, 1});
    work_finish(stream);
    must(tally_free(pool, small.start));
    if (reads_freed)
        work_compare(stream, small);
    work_finish(stream);
    must(tally_free(pool, neighbour.start));
    must(tally_trim(pool));
    return 0;
}
