/* A region's table of mappings, beside a plain array of them. */
#include "pool/core/mapping_table.h"
#include "support/check.h"
#include "support/random.h"

enum { PLACES = 300 };
#define BASE (UINT64_C(3) << 40)

static th_mapping *first_ending_after(th_mapping *places, uint64_t address) {
    for (size_t i = 0; i < PLACES; i++)
        if (places[i].span.size > 0 && th_span_end(&places[i].span) > address)
            return &places[i];
    return NULL;
}

static th_mapping *last_starting_before(th_mapping *places, uint64_t end) {
    for (size_t i = PLACES; i-- > 0;)
        if (places[i].span.size > 0 && places[i].span.address < end)
            return &places[i];
    return NULL;
}

/* Each place has room for four pages. The table fills and empties in turn. */
static void compare(uint64_t page) {
    const uint64_t pages = UINT64_C(4) * PLACES;
    th_mapping places[PLACES] = {0};
    th_mapping_table table = th_mapping_table_for((th_span){BASE, pages * page});
    uint64_t random = page;
    for (int step = 0; step < 20000; step++) {
        const uint64_t place = random_below(&random, PLACES);
        th_mapping *mapping = &places[place];
        if (mapping->span.size > 0) {
            th_mapping_table_remove(&table, mapping);
            mapping->span.size = 0;
        } else if (step / 2500 % 2 == 0) {
            const uint64_t skipped = random_below(&random, 4);
            mapping->span = (th_span){BASE + (4 * place + skipped) * page,
                                      (1 + random_below(&random, 4 - skipped)) * page};
            assert_ok(th_mapping_table_reserve(&table, mapping->span));
            th_mapping_table_insert(&table, mapping);
        }
        const uint64_t address = BASE + random_below(&random, 2 * pages) * (page / 2);
        assert_ptr_equal(th_mapping_from(&table, address), first_ending_after(places, address));
        assert_ptr_equal(th_mapping_before(&table, address + 1),
                         last_starting_before(places, address + 1));
    }
    assert_at_most((int64_t)table.slots.capacity, MIB);
    th_mapping_table_destroy(&table);
}

static void lookups_agree_with_a_search_at_any_page_size(void **state) {
    (void)state;
    compare(4 * KIB);
    compare(192 * KIB);
    compare(PAGE);
    compare(3 * PAGE);
    compare(64 * GIB);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(lookups_agree_with_a_search_at_any_page_size),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
