/* Host memory for analyses. They cannot go on without it, so running out ends the program with a
 * message and exit status 2. */
#ifndef TH_ANALYSIS_MEMORY_H
#define TH_ANALYSIS_MEMORY_H

#include "base/array.h"
#include "base/compiler.h"

#include <stdlib.h>

_Noreturn void th_run_out_of_memory(void);

void *th_zeroed(size_t count, size_t item_size);
void *th_resize(void *items, size_t count, size_t item_size);

void *th_grow(void *items, size_t *capacity, size_t needed, size_t item_size);

/* Returns `items`, moved if need be, with room for `needed` of them. */
static inline void *th_make_room(void *items, size_t *capacity, size_t needed, size_t item_size) {
    return needed <= *capacity ? items : th_grow(items, capacity, needed, item_size);
}

/* Adds to a TH_ARRAY, which ends with free(array.items). */
#define TH_APPEND(array, item)                                                                     \
    ((array).items =                                                                               \
         th_make_room((array).items, &(array).capacity, (array).count + 1, sizeof *(array).items), \
     (array).items[(array).count] = (item), (void)(array).count++)

/* Frees a TH_ARRAY and leaves it empty. */
#define TH_DISCARD(array)                                                                          \
    (free((array).items), (array).items = NULL, (array).count = (array).capacity = 0)

/* qsort, for arrays that may be empty and NULL. */
void th_sort(void *items, size_t count, size_t item_size,
             int (*compare)(const void *, const void *));
#define TH_COMPARE(a, b) (((a) > (b)) - ((a) < (b)))

/* A bump allocator, for many small pieces that are released together. A zeroed one is empty. */
typedef struct th_bump {
    struct th_bump_chunk *chunks;
    char *next;
    size_t left;
} th_bump;

void *th_bump_take(th_bump *bump, size_t size);
void th_bump_release(th_bump *bump);

#endif
