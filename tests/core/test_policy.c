/* The pool's policy alone: figures in, a decision out. */
#include "pool/policy/growth.h"
#include "pool/policy/region_size.h"
#include "support/check.h"

static th_figures heap_of(int64_t high_water, int64_t committed) {
    return (th_figures){.page = PAGE,
                        .device_total = 80 * GIB,
                        .limit = UINT64_MAX,
                        .max_segments = UINT64_MAX,
                        .max_segment_size = UINT64_MAX,
                        .max_reservation = UINT64_MAX,
                        .addresses_left = UINT64_MAX,
                        .high_water = (uint64_t)high_water,
                        .committed = (uint64_t)committed};
}

static void growth_comes_first_only_near_the_high_water(void **state) {
    (void)state;
    th_figures heap = heap_of(1000 * MIB, 990 * MIB);
    assert_false(th_prefers_stitching(&heap, 20 * MIB));
    assert_true(th_prefers_stitching(&heap, 22 * MIB));
    heap.is_under_pressure = true;
    assert_true(th_prefers_stitching(&heap, PAGE));
    assert_int_equal(th_excess_before_growth(&heap, 1010 * MIB), 0);
    assert_int_equal(th_excess_before_growth(&heap, 1110 * MIB), 100 * MIB);
}

static void an_extent_is_whole_pages_and_keeps_within_every_bound(void **state) {
    (void)state;
    for (int64_t high_water = MIB; high_water <= 80 * GIB; high_water *= 3) {
        for (uint64_t room = PAGE; room <= GIB; room *= 2) {
            th_figures heap = heap_of(high_water, high_water);
            heap.max_segments = room % 3 == 1 ? 64 : UINT64_MAX;
            heap.max_segment_size = 33 * MIB;
            const uint64_t size = th_next_extent(&heap, PAGE, room, heap.committed);
            assert_in_range(size, PAGE, th_min(room, 32 * MIB));
            assert_int_equal(size % PAGE, 0);
        }
    }
}

static void reservations_follow_need_and_each_outgrows_the_last(void **state) {
    (void)state;
    const th_figures heap = heap_of(0, 0);
    uint64_t reserved = 0, last = 0;
    assert_in_range(th_reservation_size(&heap, 0, PAGE, false), PAGE, GIB);
    for (int count = 0; reserved < heap.device_total; count++) {
        const uint64_t size = th_reservation_size(&heap, reserved, PAGE, false);
        assert_in_range(size, last + 1, 2 * heap.device_total);
        assert_at_most(count, 6);
        reserved += last = size;
    }
    while (last > 6 * MIB)
        last = th_smaller_reservation(&heap, last, 6 * MIB);
    assert_int_equal(last, 6 * MIB);
}

typedef struct habit {
    uint64_t frees, bytes, rise, looks; /* for each stitch */
} habit;

static int stitches_until_giving_up(habit each) {
    th_figures heap = heap_of(GIB, GIB);
    th_stitch_history history = {0};
    int count = 0;
    for (; count < 100000 && !th_should_give_up_aliases(&heap, &history); count++) {
        heap.high_water += each.rise;
        history.looks += each.looks;
        history = th_after_stitch(&heap, history, history.clock + each.frees, each.bytes);
    }
    return count;
}

static void only_stitching_that_stays_frequent_is_given_up(void **state) {
    (void)state;
    assert_between(stitches_until_giving_up((habit){.frees = 10, .bytes = MIB}), 100, 500);
    assert_at_least(stitches_until_giving_up((habit){.frees = 10, .bytes = GIB / 4}), 1000);
    assert_is(stitches_until_giving_up((habit){.frees = 20000, .bytes = MIB}), 100000);
}

static void a_rising_peak_excuses_stitching_until_searches_are_dear(void **state) {
    (void)state;
    habit growing = {.frees = 10, .bytes = MIB, .rise = 512};
    assert_is(stitches_until_giving_up(growing), 100000);
    growing.looks = 1000;
    assert_between(stitches_until_giving_up(growing), 1000, 2000);
}

/* Random work sets a few peaks in a row now and then. */
static void a_rising_peak_does_not_excuse_earlier_stitching(void **state) {
    (void)state;
    th_figures heap = heap_of(GIB, GIB);
    th_stitch_history history = {0};
    for (int count = 0; !th_should_give_up_aliases(&heap, &history); count++) {
        assert_at_most(count, 500);
        heap.high_water += count % 100 < 3 ? 512 : 0;
        history = th_after_stitch(&heap, history, history.clock + 100, MIB);
    }
}

static void only_a_search_under_pressure_must_be_complete(void **state) {
    (void)state;
    th_figures heap = heap_of(GIB, GIB);
    assert_in_range(th_most_vain_looks(&heap), 1, 100);
    assert_false(th_should_list_again(&heap, PAGE));
    assert_true(th_should_list_again(&heap, GIB / 100));
    heap.is_under_pressure = true;
    assert_true(th_most_vain_looks(&heap) == UINT64_MAX);
    assert_true(th_should_list_again(&heap, 0));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(growth_comes_first_only_near_the_high_water),
        cmocka_unit_test(an_extent_is_whole_pages_and_keeps_within_every_bound),
        cmocka_unit_test(reservations_follow_need_and_each_outgrows_the_last),
        cmocka_unit_test(only_stitching_that_stays_frequent_is_given_up),
        cmocka_unit_test(a_rising_peak_excuses_stitching_until_searches_are_dear),
        cmocka_unit_test(a_rising_peak_does_not_excuse_earlier_stitching),
        cmocka_unit_test(only_a_search_under_pressure_must_be_complete),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
