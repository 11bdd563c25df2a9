#include "ledger/books.h"

static tally_gauge read_gauge(const th_column *column, th_quantity quantity, int64_t added) {
    const int64_t current = (int64_t)th_column_current(column, quantity);
    return (tally_gauge){.current = current,
                         .peak = column->peak[quantity],
                         .added = added,
                         .removed = added - (current - column->at_reset[quantity])};
}

static tally_quantity read_quantity(const th_books *books, th_quantity quantity) {
    const th_column *small = &books->classes[TH_SMALL];
    const th_column *large = &books->classes[TH_LARGE];
    const int64_t added =
        small->added[quantity] + large->added[quantity] - books->all.added[quantity];
    return (tally_quantity){.all = read_gauge(&books->all, quantity, added),
                            .small = read_gauge(small, quantity, small->added[quantity]),
                            .large = read_gauge(large, quantity, large->added[quantity])};
}

void th_books_transfer(th_books *books, th_column *from, th_column *to, uint64_t size) {
    static const th_quantity moved[] = {TH_CACHED, TH_COMMITTED};
    for (size_t i = 0; i < TH_COUNT(moved) && from != to; i++) {
        th_books_fall(books, from, moved[i], size);
        th_books_rise(books, to, moved[i], size);
        books->all.added[moved[i]] += (int64_t)size;
    }
}

void th_books_read(const th_books *books, tally_stats *stats) {
    stats->blocks = read_quantity(books, TH_BLOCKS);
    stats->requested = read_quantity(books, TH_REQUESTED);
    stats->allocated = read_quantity(books, TH_ALLOCATED);
    stats->pending = read_quantity(books, TH_PENDING);
    stats->cached = read_quantity(books, TH_CACHED);
    stats->committed = read_quantity(books, TH_COMMITTED);
    stats->num_allocs = stats->blocks.all.added;
    stats->num_frees = stats->blocks.all.removed;
    stats->num_cache_hits = stats->num_allocs - books->counts.misses;
    stats->num_driver_allocs = books->counts.driver_allocs;
    stats->num_driver_frees = books->counts.driver_frees;
    stats->num_retries = books->counts.retries;
    stats->num_ooms = books->counts.ooms;
}

static void for_each_gauge(th_books *books, void (*change)(th_column *, th_quantity)) {
    for (th_quantity quantity = 0; quantity < TH_QUANTITY_COUNT; quantity++) {
        change(&books->all, quantity);
        change(&books->classes[TH_SMALL], quantity);
        change(&books->classes[TH_LARGE], quantity);
    }
}

static void reset_peak(th_column *column, th_quantity quantity) {
    column->peak[quantity] -= column->headroom[quantity];
    column->headroom[quantity] = 0;
}

static void reset_sums(th_column *column, th_quantity quantity) {
    column->added[quantity] = 0;
    column->at_reset[quantity] = (int64_t)th_column_current(column, quantity);
}

void th_books_reset_peaks(th_books *books) {
    books->earlier_high_water = th_books_high_water(books);
    for_each_gauge(books, reset_peak);
}

void th_books_reset_cumulative(th_books *books) {
    for_each_gauge(books, reset_sums);
    books->counts = (th_counts){0};
}

const char *th_quantity_name(th_quantity quantity) {
    static const char *const names[] = {
        [TH_BLOCKS] = "blocks", [TH_REQUESTED] = "requested", [TH_ALLOCATED] = "allocated",
        [TH_CACHED] = "cached", [TH_PENDING] = "pending",     [TH_COMMITTED] = "committed",
    };
    return names[quantity];
}
