#include "rig.h"

#include <stdio.h>

tally_allocator *pool;
void *producer, *consumer, *outsider;
unsigned long long comparisons_queued;
static const char *why_inconclusive;

pattern take(void *stream, uint64_t size, uint32_t seed) {
    void *start = NULL;
    size -= card_backend().padding; /* so that the scenarios' limits hold whole blocks */
    MUST(tally_alloc(pool, size, 0, stream, &start));
    return (pattern){start, size / sizeof(uint32_t), seed};
}

pattern take_written(void *stream, uint64_t size, uint32_t seed) {
    const pattern made = take(stream, size, seed);
    work_write(stream, made);
    return made;
}

void give(pattern block) {
    MUST(tally_free(pool, block.start));
}

void compare(void *stream, pattern expected) {
    work_compare(stream, expected);
    comparisons_queued++;
}

tally_stats books(void) {
    tally_stats stats = TALLY_INIT(tally_stats);
    MUST(tally_get_stats(pool, &stats));
    return stats;
}

comb take_comb(uint32_t seed) {
    comb row;
    for (size_t i = 0; i < HOLES; i++) {
        row.freed[i] = take_written(producer, BLOCK, seed++);
        row.kept[i] = take_written(producer, BLOCK, seed++);
    }
    work_finish(producer);
    return row;
}

void give_rest_of(const comb *row) {
    for (size_t i = 0; i < HOLES; i++) {
        compare(producer, row->kept[i]);
        give(row->kept[i]);
    }
}

const char *inconclusive(const char *reason) {
    why_inconclusive = reason;
    return NULL;
}

static const char *trouble_with(comparisons found, bool must_corrupt) {
    if (found.blocks != comparisons_queued)
        return "not every comparison ran";
    if (must_corrupt)
        return found.wrong_words > 0 || why_inconclusive != NULL ? NULL : "the work did not race";
    return found.wrong_words > 0 ? "data was corrupted" : NULL;
}

static int run_scenario(const scenario *tried) {
    MUST(tally_pool_create(CARD, tried->options, &pool));
    comparisons_queued = 0;
    why_inconclusive = NULL;
    const char *trouble = tried->run();
    const comparisons found = work_collect();
    const char *wrong_data = trouble_with(found, tried->must_corrupt);
    trouble = wrong_data != NULL ? wrong_data : trouble;
    MUST(tally_verify(pool));
    MUST(tally_allocator_destroy(pool));
    if (trouble == NULL && why_inconclusive != NULL) {
        printf("skipped  %s: %s\n", tried->name, why_inconclusive);
        return 0;
    }
    char check[256];
    snprintf(check, sizeof check, "%s (%llu compared, %llu wrong words)", tried->name, found.blocks,
             found.wrong_words);
    return conclude(check, trouble);
}

int run_scenarios(const scenario *scenarios, size_t count) {
    int failed = 0;
    producer = work_create_stream();
    consumer = work_create_stream();
    outsider = work_create_stream();
    for (size_t i = 0; i < count; i++)
        failed += run_scenario(&scenarios[i]);
    return failed;
}
