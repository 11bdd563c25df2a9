#include "analysis/support/memory.h"

#include <stdio.h>
#include <stdlib.h>

struct th_bump_chunk {
    struct th_bump_chunk *next;
    uint64_t data[];
};

void th_run_out_of_memory(void) {
    fputs("tallyheap: out of memory: this machine has too little memory for the trace\n", stderr);
    quick_exit(2);
}

static void *or_exit(void *memory) {
    if (!memory)
        th_run_out_of_memory();
    return memory;
}

void *th_zeroed(size_t count, size_t item_size) {
    return or_exit(calloc(th_max(count, 1), item_size));
}

void *th_resize(void *items, size_t count, size_t item_size) {
    return or_exit(reallocarray(items, th_max(count, 1), item_size));
}

void *th_grow(void *items, size_t *capacity, size_t needed, size_t item_size) {
    *capacity = th_max(needed, *capacity + *capacity / 2 + 16);
    return th_resize(items, *capacity, item_size);
}

void th_sort(void *items, size_t count, size_t item_size,
             int (*compare)(const void *, const void *)) {
    if (count > 1)
        qsort(items, count, item_size, compare);
}

void *th_bump_take(th_bump *bump, size_t size) {
    size = th_round_up(th_max(size, 1), sizeof(uint64_t));
    if (size > bump->left) {
        bump->left = th_max(size, 64 * TH_KIB);
        struct th_bump_chunk *chunk = th_resize(NULL, sizeof *chunk + bump->left, 1);
        chunk->next = bump->chunks;
        bump->chunks = chunk;
        bump->next = (char *)chunk->data;
    }
    void *piece = bump->next;
    bump->next += size;
    bump->left -= size;
    return piece;
}

void th_bump_release(th_bump *bump) {
    while (bump->chunks) {
        struct th_bump_chunk *chunk = bump->chunks;
        bump->chunks = chunk->next;
        free(chunk);
    }
    *bump = (th_bump){0};
}
