/* src/place alone: no pool, driver or lock. */
#include "place/carve.h"
#include "support/check.h"
#include "support/random.h"

#include <stdlib.h>

enum { UNIT = 64, MOST_BLOCKS = 300 };
#define BASE (UINT64_C(1) << 40)

typedef struct ring {
    th_index index;
    th_records records;
    th_block edge;
    th_ranked region;
} ring;

static ring *ring_of(uint64_t size) {
    ring *self = calloc(1, sizeof *self);
    self->edge.region = (struct th_region *)&self->region;
    assert_ok(th_records_reserve(&self->records, sizeof(th_block), 1));
    th_ring_open(&self->index, &self->records, &self->edge, (th_span){BASE, size});
    return self;
}

static void discard(ring *self) {
    th_records_destroy(&self->records);
    free(self);
}

static th_block *claim(ring *self, th_block *block, uint64_t address, uint64_t size) {
    assert_ok(th_records_reserve(&self->records, sizeof(th_block), 2));
    return th_carve_span(&self->index, &self->records, block, (th_span){address, size});
}

static th_block *take(ring *self, uint64_t size) {
    th_block *block = th_index_fit(&self->index, size);
    assert_non_null(block);
    return claim(self, block, block->address, size);
}

static th_block *give(ring *self, th_block *block, uint64_t ready, uint64_t freed_at) {
    return th_merge_stamped(&self->index, &self->records, block, ready, freed_at);
}

static void bins_never_fall_as_sizes_rise(void **state) {
    (void)state;
    unsigned former = 0;
    for (uint64_t size = UNIT; size < UINT64_C(1) << 58; size += size / 200 + 1) {
        const unsigned bin = th_bin_of(size);
        assert_between(bin, former, former + 1);
        former = bin;
    }
    assert_is(former, TH_LEVELS * TH_BINS_PER_LEVEL - 1);
}

static void of_equal_blocks_that_of_the_lower_rank_comes_first(void **state) {
    (void)state;
    ring *self = ring_of(KIB);
    th_ranked later = {1};
    th_block lower = {.region = (struct th_region *)&later};
    assert_ok(th_records_reserve(&self->records, sizeof(th_block), 1));
    th_ring_open(&self->index, &self->records, &lower, (th_span){BASE / 2, KIB});
    assert_int_equal(take(self, KIB)->address, BASE);
    assert_int_equal(take(self, KIB)->address, BASE / 2);
    discard(self);
}

static void a_range_from_the_middle_leaves_two_free_blocks(void **state) {
    (void)state;
    ring *self = ring_of(10 * KIB);
    th_block *whole = self->edge.after;
    whole->free.ready = 8 * KIB;
    whole->free.freed_at = 7;
    const th_block *middle = claim(self, whole, BASE + 2 * KIB, 3 * KIB);
    assert_is(middle->state, TH_BLOCK_CLAIMED);
    assert_int_equal(middle->before->size, 2 * KIB);
    assert_int_equal(middle->before->free.ready, 2 * KIB);
    assert_int_equal(middle->before->free.freed_at, 7);
    assert_int_equal(middle->after->address, BASE + 5 * KIB);
    assert_int_equal(middle->after->free.ready, 3 * KIB);
    assert_int_equal(middle->after->free.freed_at, 7);
    discard(self);
}

static void a_merge_keeps_the_latest_stamp_and_is_ready_up_to_the_first_gap(void **state) {
    (void)state;
    ring *self = ring_of(3 * KIB);
    th_block *first = take(self, KIB), *second = take(self, KIB), *third = take(self, KIB);
    give(self, first, KIB, 5);
    give(self, third, KIB, 9);
    const th_block *merged = give(self, second, KIB / 2, 2);
    assert_true(th_block_fills_region(merged));
    assert_int_equal(merged->size, 3 * KIB);
    assert_int_equal(merged->free.ready, KIB + KIB / 2);
    assert_int_equal(merged->free.freed_at, 9);
    discard(self);
}

static void an_aligned_fit_passes_over_a_block_that_only_its_size_would_suit(void **state) {
    (void)state;
    ring *self = ring_of(MIB);
    take(self, UNIT);
    th_block *hole = take(self, 4 * KIB);
    take(self, UNIT);
    give(self, hole, 0, 0);
    assert_ptr_equal(th_fit_aligned(&self->index, 4 * KIB, UNIT, UNIT), hole);
    assert_ptr_equal(th_fit_aligned(&self->index, UNIT, 4 * KIB, UNIT), hole);
    assert_ptr_equal(th_fit_aligned(&self->index, 4 * KIB, 4 * KIB, UNIT), self->edge.before);
    assert_null(th_fit_aligned(&self->index, MIB, UNIT, UNIT));
    discard(self);
}

static th_block *fit_by_search(ring *self, uint64_t size) {
    th_block *best = NULL;
    for (th_block *block = self->edge.after; block != &self->edge; block = block->after)
        if (block->state == TH_BLOCK_FREE && block->size >= size &&
            (best == NULL || block->size < best->size))
            best = block;
    return best;
}

static void check_ring_and_index(ring *self, uint64_t size) {
    uint64_t reached = BASE;
    int64_t unvisited = 0;
    for (const th_block *block = self->edge.after; block != &self->edge; block = block->after) {
        assert_int_equal(block->address, reached);
        assert_false(block->state == TH_BLOCK_FREE && block->after->state == TH_BLOCK_FREE);
        reached += block->size;
        unvisited += block->state == TH_BLOCK_FREE;
    }
    assert_int_equal(reached, BASE + size);
    const th_block *former = NULL;
    TH_INDEX_EACH(block, &self->index, 1) {
        assert_true(former == NULL || block->size < former->size ||
                    (block->size == former->size && block->address < former->address));
        assert_ptr_equal(th_index_larger(&self->index, block), former);
        former = block;
        unvisited--;
    }
    assert_is(unvisited, 0);
}

static void the_fit_is_the_smallest_and_then_the_lowest_after_any_history(void **state) {
    (void)state;
    ring *self = ring_of(GIB);
    th_block *held[MOST_BLOCKS] = {0};
    uint64_t chance = 1;
    for (int step = 0; step < 20000; step++) {
        th_block **slot = &held[random_below(&chance, MOST_BLOCKS)];
        /* Half of the sizes share one bin, which makes its treap deep. */
        const uint64_t size = UNIT * (step % 2 == 0 ? 8192 + random_below(&chance, 16)
                                                    : 1 + random_below(&chance, 8192));
        assert_ptr_equal(th_index_fit(&self->index, size), fit_by_search(self, size));
        if (*slot != NULL)
            give(self, *slot, 0, 0);
        *slot = *slot != NULL ? NULL : take(self, size);
        if (step % 16 == 0)
            check_ring_and_index(self, GIB);
    }
    discard(self);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(bins_never_fall_as_sizes_rise),
        cmocka_unit_test(of_equal_blocks_that_of_the_lower_rank_comes_first),
        cmocka_unit_test(a_range_from_the_middle_leaves_two_free_blocks),
        cmocka_unit_test(a_merge_keeps_the_latest_stamp_and_is_ready_up_to_the_first_gap),
        cmocka_unit_test(an_aligned_fit_passes_over_a_block_that_only_its_size_would_suit),
        cmocka_unit_test(the_fit_is_the_smallest_and_then_the_lowest_after_any_history),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
