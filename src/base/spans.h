/* Address ranges that do not overlap, kept in order. The set points to its callers' records. */
#ifndef TH_BASE_SPANS_H
#define TH_BASE_SPANS_H

#include "base/array.h"

typedef struct th_span {
    uint64_t address, size;
} th_span;

typedef TH_ARRAY(th_span *) th_spans;

static inline uint64_t th_span_end(const th_span *span) {
    return span->address + span->size;
}

static inline bool th_span_overlaps(th_span a, th_span b) {
    return th_max(a.address, b.address) < th_min(th_span_end(&a), th_span_end(&b));
}

static inline bool th_span_covers(th_span outer, th_span inner) {
    return outer.address <= inner.address && th_span_end(&inner) <= th_span_end(&outer);
}

/* The position of the first span that ends after `address`, or the count. */
size_t th_spans_seek(const th_spans *spans, uint64_t address);
/* The span that holds `address`, or NULL. */
th_span *th_spans_find(const th_spans *spans, uint64_t address);
/* The span at `position` if there is one and it starts before `end`, or NULL. */
static inline th_span *th_spans_before(const th_spans *spans, size_t position, uint64_t end) {
    return position < spans->count && spans->items[position]->address < end ? spans->items[position]
                                                                            : NULL;
}

/* Makes sure that the next insertion has room. */
tally_status th_spans_reserve(th_spans *spans);
void th_spans_insert(th_spans *spans, th_span *span);
void th_spans_remove(th_spans *spans, const th_span *span);

/* Visits the records that overlap a range. Their first member is the span. The body must leave the
 * set as it is. */
/* NOLINTBEGIN(bugprone-macro-parentheses) */
#define TH_SPANS_EACH(type, item, spans, range)                                                    \
    for (size_t item##_at = th_spans_seek(spans, (range).address), item##_go = 1; item##_go;       \
         item##_go = 0)                                                                            \
        for (type * item;                                                                          \
             (item = (type *)th_spans_before(spans, item##_at, (range).address + (range).size));   \
             item##_at++)
/* NOLINTEND(bugprone-macro-parentheses) */

#endif
