#include "torch_model.h"

#include <stdlib.h>
#include <string.h>

#define FAMILIES(EACH)                                                                             \
    EACH(allocation)                                                                               \
    EACH(allocated_bytes)                                                                          \
    EACH(active)                                                                                   \
    EACH(active_bytes)                                                                             \
    EACH(requested_bytes)                                                                          \
    EACH(segment) EACH(reserved_bytes) EACH(inactive_split) EACH(inactive_split_bytes)

#define AS_INDEX(family) family,
#define AS_ENTRY(family) {#family, offsetof(tally_torch_stats, family)},
enum { FAMILIES(AS_INDEX) FAMILY_COUNT };
static const struct {
    const char *name;
    size_t offset;
} families[] = {FAMILIES(AS_ENTRY)};

enum { POOLS = 3 };
typedef int64_t census[FAMILY_COUNT][POOLS];

static tally_gauge *gauge_of(const tally_torch_stats *stats, size_t family, size_t pool) {
    tally_quantity *quantity = (void *)((char *)stats + families[family].offset);
    return pool == 0 ? &quantity->all : pool == 1 ? &quantity->small : &quantity->large;
}

static int64_t rounded(int64_t requested) {
    return (requested + 511) / 512 * 512;
}

bool model_is_large(int64_t requested) {
    return rounded(requested) > MIB;
}

static void count(census counts, size_t family, bool is_large, int64_t amount) {
    counts[family][0] += amount;
    counts[family][is_large ? 2 : 1] += amount;
}

static void count_gap(census counts, const model_memory *memory, uint64_t from, uint64_t to) {
    if (to > from && (int64_t)(to - from) < memory->size) {
        count(counts, inactive_split, memory->is_large, 1);
        count(counts, inactive_split_bytes, memory->is_large, (int64_t)(to - from));
    }
}

static void count_segment(const model *self, census counts, const model_memory *memory) {
    const uint64_t end = memory->name + (uint64_t)memory->size;
    uint64_t reached = memory->name;
    for (size_t i = 0; i < self->block_count; i++) {
        const model_block *block = &self->blocks[i];
        if (block->address >= memory->name && block->address < end) {
            count_gap(counts, memory, reached, block->address);
            reached = block->address + (uint64_t)rounded(block->requested);
        }
    }
    count_gap(counts, memory, reached, end);
    count(counts, segment, memory->is_large, 1);
}

static void recount(model *self) {
    census counts = {0};
    for (size_t i = 0; i < self->block_count; i++) {
        const model_block *block = &self->blocks[i];
        const bool is_large = model_is_large(block->requested);
        count(counts, allocation, is_large, !block->is_pending);
        count(counts, allocated_bytes, is_large, block->is_pending ? 0 : rounded(block->requested));
        count(counts, active, is_large, 1);
        count(counts, active_bytes, is_large, rounded(block->requested));
        count(counts, requested_bytes, is_large, block->requested);
    }
    for (size_t i = 0; i < self->memory_count; i++) {
        count(counts, reserved_bytes, self->memory[i].is_large, self->memory[i].size);
        if (self->memory[i].is_segment)
            count_segment(self, counts, &self->memory[i]);
    }
    for (size_t family = 0; family < FAMILY_COUNT; family++) {
        for (size_t pool = 0; pool < POOLS; pool++) {
            tally_gauge *gauge = gauge_of(&self->stats, family, pool);
            const int64_t change = counts[family][pool] - gauge->current;
            *(change > 0 ? &gauge->added : &gauge->removed) += llabs(change);
            gauge->current += change;
            if (gauge->current > gauge->peak)
                gauge->peak = gauge->current;
        }
    }
}

void model_obtain(model *self, model_memory memory) {
    require(self->memory_count < MODEL_ROOM);
    self->memory[self->memory_count++] = memory;
    self->stats.num_device_alloc++;
    recount(self);
}

void model_release(model *self, uint64_t name) {
    size_t at = 0;
    while (self->memory[at].name != name)
        require(++at < self->memory_count);
    self->memory[at] = self->memory[--self->memory_count];
    self->stats.num_device_free++;
    recount(self);
}

/* Blocks are kept in order of address. */
void model_alloc(model *self, uint64_t address, int64_t requested) {
    require(self->block_count < MODEL_ROOM);
    size_t at = self->block_count++;
    for (; at > 0 && self->blocks[at - 1].address > address; at--)
        self->blocks[at] = self->blocks[at - 1];
    self->blocks[at] = (model_block){.address = address, .requested = requested};
    recount(self);
}

model_block *model_find(model *self, uint64_t address) {
    size_t at = 0;
    while (self->blocks[at].address != address)
        require(++at < self->block_count);
    return &self->blocks[at];
}

static void drop_unless_used(model *self, model_block *block) {
    if (block->streams == 0) {
        const model_block *last = &self->blocks[--self->block_count];
        memmove(block, block + 1, (size_t)(last - block) * sizeof *block);
    }
    recount(self);
}

void model_free(model *self, uint64_t address, int64_t now) {
    model_block *block = model_find(self, address);
    block->is_pending = true;
    block->freed_at = now;
    drop_unless_used(self, block);
}

static model_block *oldest_waiting(model *self, unsigned stream, int64_t until) {
    model_block *oldest = NULL;
    for (size_t i = 0; i < self->block_count; i++) {
        model_block *block = &self->blocks[i];
        if (block->is_pending && (block->streams >> stream & 1) && block->freed_at <= until) {
            oldest = block;
            until = block->freed_at;
        }
    }
    return oldest;
}

void model_finish(model *self, unsigned stream, int64_t until) {
    for (model_block *block; (block = oldest_waiting(self, stream, until)) != NULL;) {
        block->streams &= ~(1U << stream);
        drop_unless_used(self, block);
    }
}

void model_reset_peaks(model *self) {
    for (size_t i = 0; i < (size_t)FAMILY_COUNT * POOLS; i++) {
        tally_gauge *gauge = gauge_of(&self->stats, i / POOLS, i % POOLS);
        gauge->peak = gauge->current;
    }
}

void model_reset_accumulated(model *self) {
    tally_torch_stats *stats = &self->stats;
    for (size_t i = 0; i < (size_t)FAMILY_COUNT * POOLS; i++) {
        tally_gauge *gauge = gauge_of(stats, i / POOLS, i % POOLS);
        gauge->added = gauge->removed = 0;
    }
    stats->num_alloc_retries = stats->num_ooms = stats->num_sync_all_streams = 0;
    stats->num_device_alloc = stats->num_device_free = 0;
}

static int expect_key(const char *name, const char *pool, const char *metric, int64_t actual,
                      int64_t expected) {
    if (actual != expected) {
        fail_msg("%s%s%s is %lld, and the model has %lld", name, pool, metric, (long long)actual,
                 (long long)expected);
    }
    return 1;
}

static int expect_gauge(const char *name, const char *pool, const tally_gauge *actual,
                        const tally_gauge *expected) {
    return expect_key(name, pool, ".current", actual->current, expected->current) +
           expect_key(name, pool, ".peak", actual->peak, expected->peak) +
           expect_key(name, pool, ".allocated", actual->added, expected->added) +
           expect_key(name, pool, ".freed", actual->removed, expected->removed);
}

#define EXPECT_GAUGE(name) expect_gauge(#name, "", &actual->name, &self->stats.name)
#define EXPECT_SCALAR(name) expect_key(#name, "", "", actual->name, self->stats.name)

int model_expect(const model *self, const tally_torch_stats *actual) {
    static const char *const pools[POOLS] = {".all", ".small_pool", ".large_pool"};
    int keys = 0;
    for (size_t family = 0; family < FAMILY_COUNT; family++) {
        for (size_t pool = 0; pool < POOLS; pool++) {
            keys += expect_gauge(families[family].name, pools[pool], gauge_of(actual, family, pool),
                                 gauge_of(&self->stats, family, pool));
        }
    }
    return keys + EXPECT_GAUGE(oversize_allocations) + EXPECT_GAUGE(oversize_segments) +
           EXPECT_SCALAR(max_split_size) + EXPECT_SCALAR(num_alloc_retries) +
           EXPECT_SCALAR(num_ooms) + EXPECT_SCALAR(num_sync_all_streams) +
           EXPECT_SCALAR(num_device_alloc) + EXPECT_SCALAR(num_device_free);
}
