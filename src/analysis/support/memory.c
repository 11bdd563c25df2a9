#include "analysis/support/memory.h"

#include <stdio.h>
#include <stdlib.h>

struct th_arena_chunk {
    struct th_arena_chunk *next;
    uint64_t data[];
};

void th_exit_for_lack_of_memory(void) {
    fputs("tallyheap: this machine has too little memory for the trace\n", stderr);
    quick_exit(2);
}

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

void *th_arena_take(th_arena *arena, size_t size) {
    size = th_round_up(th_max(size, 1), sizeof(uint64_t));
    if (size > arena->left) {
        arena->left = th_max(size, 64 * TH_KIB);
        struct th_arena_chunk *chunk = th_resize(NULL, sizeof *chunk + arena->left, 1);
        chunk->next = arena->chunks;
        arena->chunks = chunk;
        arena->next = (char *)chunk->data;
    }
    void *piece = arena->next;
    arena->next += size;
    arena->left -= size;
    return piece;
}

void th_arena_release(th_arena *arena) {
    while (arena->chunks) {
        struct th_arena_chunk *chunk = arena->chunks;
        arena->chunks = chunk->next;
        free(chunk);
    }
    *arena = (th_arena){0};
}
