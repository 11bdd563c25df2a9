#include "ledger/combined.h"

#include "ledger/scopes.h"

void th_combined_open(th_combined *combined, th_books *books, const th_torch_counters *torch) {
    *combined = (th_combined){.torch = *torch};
    combined->has_vague_classes = th_books_current(books, TH_COMMITTED) > 0;
    th_scopes_move(books, &combined->books);
    combined->books.lacks_retries = true;
}

void th_combined_commit(th_combined *combined, th_size_class size_class, int64_t change) {
    th_books *books = &combined->books;
    th_column *column = &books->classes[size_class == TH_SMALL ? TH_SMALL : TH_LARGE];
    const uint64_t size = (uint64_t)(change > 0 ? change : -change);
    th_books_move(books, column, TH_COMMITTED, size, change > 0);
    th_books_move(books, column, TH_CACHED, size, change > 0);
    combined->has_grown |= change > 0;
    combined->has_vague_classes |= size_class == TH_CLASS_COUNT;
}

void th_combined_alloc(th_combined *combined, const th_amount *block) {
    th_books *books = &combined->books;
    th_column *column = &books->classes[block->size_class];
    th_books_alloc(books, column, block->requested, block->size);
    books->counts.misses += combined->has_grown;
    combined->has_grown = false;
    combined->has_vague_classes |= (int64_t)th_column_current(column, TH_CACHED) < 0;
    if (th_torch_has_pending(&combined->torch))
        th_torch_raise_peaks(&combined->torch, books);
}

void th_combined_free(th_combined *combined, const th_amount *block, bool is_pending) {
    th_books *books = &combined->books;
    th_books_free(books, &books->classes[block->size_class], block->requested, block->size,
                  is_pending ? TH_PENDING : TH_CACHED);
    if (is_pending)
        th_torch_count_pending(&combined->torch, block->size_class, 1, block->requested,
                               block->size);
}

void th_combined_reuse(th_combined *combined, const th_amount *block) {
    th_books *books = &combined->books;
    th_column *column = &books->classes[block->size_class];
    th_books_fall(books, column, TH_PENDING, block->size);
    th_books_rise(books, column, TH_CACHED, block->size);
    th_torch_count_pending(&combined->torch, block->size_class, -1, block->requested, block->size);
}

void th_combined_read(const th_combined *combined, tally_stats *stats) {
    th_books_read(&combined->books, stats);
    if (combined->has_vague_classes) {
        stats->cached.small = stats->cached.large = TH_UNSET_GAUGE;
        stats->committed.small = stats->committed.large = TH_UNSET_GAUGE;
    }
}

tally_torch_stats th_combined_read_torch(const th_combined *combined) {
    tally_stats stats;
    th_combined_read(combined, &stats);
    tally_torch_stats view = th_torch_from_stats(&stats);
    th_torch_add_pending(&view, &combined->torch);
    return view;
}

void th_combined_reset_peaks(th_combined *combined) {
    th_books_reset_peaks(&combined->books);
    th_torch_reset_peaks(&combined->torch, &combined->books);
}

void th_combined_reset_cumulative(th_combined *combined) {
    th_books_reset_cumulative(&combined->books);
    th_torch_reset_cumulative(&combined->torch);
}
