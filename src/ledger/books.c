#include "ledger/books.h"

#include <string.h>

static tally_gauge read_gauge(const th_column *column, th_quantity quantity, int64_t added) {
    const int64_t current = (int64_t)th_column_current(column, quantity);
    return (tally_gauge){.current = current,
                         .peak = column->peak[quantity],
                         .added = added,
                         .removed = added - (current - column->at_reset[quantity])};
}

tally_quantity th_books_quantity(const th_books *books, th_quantity quantity) {
    const th_column *small = &books->classes[TH_SMALL];
    const th_column *large = &books->classes[TH_LARGE];
    const int64_t added =
        small->added[quantity] + large->added[quantity] - books->all.added[quantity];
    tally_quantity read = {.all = read_gauge(&books->all, quantity, added),
                           .small = read_gauge(small, quantity, small->added[quantity]),
                           .large = read_gauge(large, quantity, large->added[quantity])};
    read.all.peak = th_books_peak(books, quantity);
    return read;
}

static int64_t since_reset(const th_books *books, th_total total) {
    const tally_gauge blocks = th_books_quantity(books, TH_BLOCKS).all;
    const int64_t totals[TH_TOTAL_COUNT] = {
        [TH_ALLOCS] = blocks.added,
        [TH_FREES] = blocks.removed,
        [TH_CACHE_HITS] = blocks.added - books->counts.misses,
        [TH_DRIVER_ALLOCS] = books->counts.driver_allocs,
        [TH_DRIVER_FREES] = books->counts.driver_frees,
        [TH_RETRIES] = books->counts.retries,
        [TH_OOMS] = books->counts.ooms,
    };
    return totals[total];
}

int64_t th_books_total(const th_books *books, th_total total) {
    return books->earlier_totals[total] + since_reset(books, total);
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
    stats->blocks = th_books_quantity(books, TH_BLOCKS);
    stats->requested = th_books_quantity(books, TH_REQUESTED);
    stats->allocated = th_books_quantity(books, TH_ALLOCATED);
    stats->pending = th_books_quantity(books, TH_PENDING);
    stats->cached = th_books_quantity(books, TH_CACHED);
    stats->committed = th_books_quantity(books, TH_COMMITTED);
    stats->num_allocs = since_reset(books, TH_ALLOCS);
    stats->num_frees = since_reset(books, TH_FREES);
    stats->num_cache_hits = since_reset(books, TH_CACHE_HITS);
    stats->num_driver_allocs = since_reset(books, TH_DRIVER_ALLOCS);
    stats->num_driver_frees = since_reset(books, TH_DRIVER_FREES);
    stats->num_retries = books->lacks_retries ? TALLY_UNSET : since_reset(books, TH_RETRIES);
    stats->num_ooms = since_reset(books, TH_OOMS);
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

static void raise_peaks(int64_t *peaks, const int64_t *reached) {
    for (th_quantity quantity = 0; quantity < TH_QUANTITY_COUNT; quantity++)
        peaks[quantity] = reached[quantity] > peaks[quantity] ? reached[quantity] : peaks[quantity];
}

/* Hands the running peaks to all who need them, and starts them afresh. */
static void restart_peaks(th_books *books) {
    th_watch *youngest = TH_LIST_ITEM(th_watch, books->watches.last);
    if (youngest != NULL)
        raise_peaks(youngest->peak, books->all.peak);
    raise_peaks(books->earlier_peak, books->all.peak);
    books->earlier_high_water = th_books_high_water(books);
    for (th_quantity quantity = 0; quantity < TH_QUANTITY_COUNT; quantity++)
        reset_peak(&books->all, quantity);
}

void th_books_reset_peaks(th_books *books) {
    restart_peaks(books);
    memset(books->earlier_peak, 0, sizeof books->earlier_peak);
    for_each_gauge(books, reset_peak);
}

void th_books_reset_cumulative(th_books *books) {
    for (th_total total = 0; total < TH_TOTAL_COUNT; total++)
        books->earlier_totals[total] = th_books_total(books, total);
    books->earlier_bytes_allocated = th_books_ever_allocated(books);
    for_each_gauge(books, reset_sums);
    books->counts = (th_counts){0};
}

void th_watch_open(th_books *books, th_watch *watch) {
    restart_peaks(books);
    *watch = (th_watch){0};
    th_list_append(&books->watches, &watch->link);
}

void th_watch_close(th_books *books, th_watch *watch) {
    th_watch *older = TH_LIST_ITEM(th_watch, watch->link.previous);
    if (older != NULL)
        raise_peaks(older->peak, watch->peak);
    th_list_remove(&books->watches, &watch->link);
}

int64_t th_watch_peak(const th_books *books, const th_watch *watch, th_quantity quantity) {
    int64_t peak = books->all.peak[quantity];
    for (; watch != NULL; watch = TH_LIST_ITEM(th_watch, watch->link.next))
        peak = watch->peak[quantity] > peak ? watch->peak[quantity] : peak;
    return peak;
}

const char *th_quantity_name(th_quantity quantity) {
    static const char *const names[] = {
        [TH_BLOCKS] = "blocks", [TH_REQUESTED] = "requested", [TH_ALLOCATED] = "allocated",
        [TH_CACHED] = "cached", [TH_PENDING] = "pending",     [TH_COMMITTED] = "committed",
    };
    return names[quantity];
}
