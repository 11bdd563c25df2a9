/* One allocator's counters. The owner's lock guards them. */
#ifndef TH_LEDGER_BOOKS_H
#define TH_LEDGER_BOOKS_H

#include "base/list.h"
#include "base/status.h"

#define TH_SMALL_LIMIT TH_MIB

#define TH_UNSET_GAUGE ((tally_gauge){TALLY_UNSET, TALLY_UNSET, TALLY_UNSET, TALLY_UNSET})
#define TH_UNSET_QUANTITY ((tally_quantity){TH_UNSET_GAUGE, TH_UNSET_GAUGE, TH_UNSET_GAUGE})

typedef enum th_size_class { TH_SMALL, TH_LARGE, TH_CLASS_COUNT } th_size_class;

TH_INLINE th_size_class th_class_of(uint64_t size) {
    return size > TH_SMALL_LIMIT ? TH_LARGE : TH_SMALL;
}

typedef enum th_quantity {
    TH_BLOCKS,
    TH_REQUESTED,
    TH_ALLOCATED,
    TH_CACHED,
    TH_PENDING,
    TH_COMMITTED,
    TH_QUANTITY_COUNT
} th_quantity;

/* A value is kept as its distance below its peak: one subtraction then both updates it and shows
 * whether the peak moved. What was removed follows from the other fields. */
typedef struct th_column {
    int64_t headroom[TH_QUANTITY_COUNT];
    int64_t added[TH_QUANTITY_COUNT]; /* for `all`, what the classes' sums count twice */
    int64_t peak[TH_QUANTITY_COUNT];  /* for `all`, only the latest part: see th_books_peak */
    int64_t at_reset[TH_QUANTITY_COUNT];
} th_column;

typedef struct th_counts {
    int64_t misses, driver_allocs, driver_frees, retries, ooms;
    int64_t full_syncs; /* times that the pool chose to wait for all of its pending blocks */
} th_counts;

/* The num_ counts of tally_stats, in its order. */
typedef enum th_total {
    TH_ALLOCS,
    TH_FREES,
    TH_CACHE_HITS,
    TH_DRIVER_ALLOCS,
    TH_DRIVER_FREES,
    TH_RETRIES,
    TH_OOMS,
    TH_TOTAL_COUNT
} th_total;

/* The peaks since some moment, at no cost to an allocation. Opening a watch restarts the running
 * peaks, so each watch holds those from its own opening to that of the next. */
typedef struct th_watch {
    th_link link;
    int64_t peak[TH_QUANTITY_COUNT];
} th_watch;

/* Zero is empty books. */
typedef struct th_books {
    th_column all;
    th_column classes[TH_CLASS_COUNT];
    th_counts counts;
    uint64_t earlier_high_water;
    int64_t earlier_peak[TH_QUANTITY_COUNT]; /* from the last reset to the last restart */
    int64_t earlier_totals[TH_TOTAL_COUNT];  /* before the last reset */
    uint64_t earlier_bytes_allocated;
    th_list watches; /* oldest first */
    th_list scopes;
    bool lacks_retries; /* no observed allocator reports them */
} th_books;

TH_INLINE void th_column_rise(th_column *column, th_quantity quantity, int64_t amount) {
    column->headroom[quantity] -= amount;
    if (TH_UNLIKELY(column->headroom[quantity] < 0)) {
        column->peak[quantity] -= column->headroom[quantity];
        column->headroom[quantity] = 0;
    }
}

/* `column` is one of books->classes. */
TH_INLINE void th_books_rise(th_books *books, th_column *column, th_quantity quantity,
                             uint64_t amount) {
    column->added[quantity] += (int64_t)amount;
    th_column_rise(column, quantity, (int64_t)amount);
    th_column_rise(&books->all, quantity, (int64_t)amount);
}

TH_INLINE void th_books_fall(th_books *books, th_column *column, th_quantity quantity,
                             uint64_t amount) {
    column->headroom[quantity] += (int64_t)amount;
    books->all.headroom[quantity] += (int64_t)amount;
}

TH_INLINE void th_books_move(th_books *books, th_column *column, th_quantity quantity,
                             uint64_t amount, bool rises) {
    if (rises)
        th_books_rise(books, column, quantity, amount);
    else
        th_books_fall(books, column, quantity, amount);
}

TH_INLINE uint64_t th_column_current(const th_column *column, th_quantity quantity) {
    return (uint64_t)(column->peak[quantity] - column->headroom[quantity]);
}

TH_INLINE uint64_t th_books_current(const th_books *books, th_quantity quantity) {
    return th_column_current(&books->all, quantity);
}

/* The peak since the last reset of the peaks. */
static inline int64_t th_books_peak(const th_books *books, th_quantity quantity) {
    return (int64_t)th_max((uint64_t)books->earlier_peak[quantity],
                           (uint64_t)books->all.peak[quantity]);
}

/* The most that was ever allocated at once. No reset lowers it, so none changes the policy. */
static inline uint64_t th_books_high_water(const th_books *books) {
    return th_max(books->earlier_high_water, (uint64_t)books->all.peak[TH_ALLOCATED]);
}

/* The sum of all blocks' sizes, whatever has been reset. It may wrap around. */
static inline uint64_t th_books_ever_allocated(const th_books *books) {
    return books->earlier_bytes_allocated + (uint64_t)books->classes[TH_SMALL].added[TH_ALLOCATED] +
           (uint64_t)books->classes[TH_LARGE].added[TH_ALLOCATED];
}

/* A cached range becomes a live block. */
TH_INLINE void th_books_alloc(th_books *books, th_column *column, uint64_t requested,
                              uint64_t size) {
    th_books_rise(books, column, TH_BLOCKS, 1);
    th_books_rise(books, column, TH_REQUESTED, requested);
    th_books_rise(books, column, TH_ALLOCATED, size);
    th_books_fall(books, column, TH_CACHED, size);
}

/* A live block becomes TH_CACHED or TH_PENDING. */
TH_INLINE void th_books_free(th_books *books, th_column *column, uint64_t requested, uint64_t size,
                             th_quantity into) {
    th_books_fall(books, column, TH_BLOCKS, 1);
    th_books_fall(books, column, TH_REQUESTED, requested);
    th_books_fall(books, column, TH_ALLOCATED, size);
    th_books_rise(books, column, into, size);
}

/* Cached bytes change their size class. The figures for all blocks stay as they are. */
void th_books_transfer(th_books *books, th_column *from, th_column *to, uint64_t size);
tally_quantity th_books_quantity(const th_books *books, th_quantity quantity);
void th_books_read(const th_books *books, tally_stats *stats);
void th_books_reset_peaks(th_books *books);
void th_books_reset_cumulative(th_books *books);
/* A count since the books were opened, whatever has been reset. */
int64_t th_books_total(const th_books *books, th_total total);
const char *th_quantity_name(th_quantity quantity);

void th_watch_open(th_books *books, th_watch *watch);
void th_watch_close(th_books *books, th_watch *watch);
/* Takes time in proportion to the open watches that are younger. */
int64_t th_watch_peak(const th_books *books, const th_watch *watch, th_quantity quantity);

#endif
