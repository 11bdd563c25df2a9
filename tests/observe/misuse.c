/* `misuse MISTAKE SIZE` makes one mistake with a block of host memory, or "none". */
#include <tallyheap/tallyheap.h>

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void must(tally_status status) {
    if (status != TALLY_OK) {
        fprintf(stderr, "%s\n", tally_last_error());
        exit(3);
    }
}

static void *allocate(size_t size) {
    void *block = NULL;
    must(tally_default_alloc(TALLY_CPU, size, 0, NULL, &block));
    return block;
}

/* Reuse, zeroing, resizing and trimming, each followed by a use of every byte. */
static int work_correctly(size_t size) {
    tally_allocator *pool = NULL;
    must(tally_default_allocator(TALLY_CPU, &pool));
    int wrong = 0;
    for (int round = 0; round < 3; round++) {
        void *block = NULL;
        must(tally_host_alloc_zeroed(size, 1, &block));
        wrong += memchr(block, 7, size) != NULL;
        must(tally_host_resize(&block, 3 * size));
        wrong += memchr(block, 7, size) != NULL;
        must(tally_host_resize(&block, 4 * size));
        memset(block, 7, 4 * size);
        must(tally_default_free(block));
        must(round == 1 ? tally_trim(pool) : TALLY_OK);
    }
    /* Not a leak, though only the pool's memory points to it. */
    *(void **)allocate(sizeof(void *)) = malloc(100);
    return wrong;
}

int main(int argc, char **argv) {
    if (argc != 3)
        return 3;
    const size_t size = strtoul(argv[2], NULL, 10);
    if (strcmp(argv[1], "none") == 0)
        return work_correctly(size);
    void *block = allocate(size);
    void *neighbour = allocate(size);
    volatile char *bytes = block;
    if (strcmp(argv[1], "unwritten") == 0 && bytes[0] == 7)
        puts("seven");
    memset(block, 1, size);
    if (strcmp(argv[1], "overrun") == 0)
        bytes[size] = 1;
    must(tally_default_free(block));
    if (strcmp(argv[1], "use-after-free") == 0)
        printf("%d\n", bytes[0]);
    must(tally_default_free(neighbour));
    return 0;
}
