/* PyTorch's statistics, worked out from their definitions. The model knows only what the caller and
 * the driver know, and after each event it counts everything afresh. */
#ifndef TESTS_VIEWS_TORCH_MODEL_H
#define TESTS_VIEWS_TORCH_MODEL_H

#include "support/check.h"

#include <stdbool.h>
#include <tallyheap/views.h>

enum { MODEL_ROOM = 2048 };

typedef struct model_block {
    uint64_t address;
    int64_t requested;
    bool is_pending;
    unsigned streams; /* one bit for each other stream that uses it */
    int64_t freed_at;
} model_block;

/* A segment, or an extent of virtual memory. */
typedef struct model_memory {
    uint64_t name; /* its address or its handle */
    int64_t size;
    bool is_segment, is_large;
} model_memory;

typedef struct model {
    model_block blocks[MODEL_ROOM]; /* live and pending */
    model_memory memory[MODEL_ROOM];
    size_t block_count, memory_count;
    tally_torch_stats stats;
} model;

bool model_is_large(int64_t requested);
void model_obtain(model *self, model_memory memory);
void model_release(model *self, uint64_t name);
void model_alloc(model *self, uint64_t address, int64_t requested);
model_block *model_find(model *self, uint64_t address);
void model_free(model *self, uint64_t address, int64_t now);
/* A stream has finished what was queued up to the time `until`. */
void model_finish(model *self, unsigned stream, int64_t until);
void model_reset_peaks(model *self);
void model_reset_accumulated(model *self);
/* Compares every key, and returns how many there are. */
int model_expect(const model *self, const tally_torch_stats *actual);

#endif
