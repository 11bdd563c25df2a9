#include "base/spans.h"

#include <string.h>

size_t th_spans_seek(const th_spans *spans, uint64_t address) {
    size_t low = 0;
    size_t length = spans->count;
    /* No branch depends on the addresses, since none could be predicted. */
    for (; length > 1; length -= length / 2)
        low += th_span_end(spans->items[low + length / 2 - 1]) <= address ? length / 2 : 0;
    return low + (length == 1 && th_span_end(spans->items[low]) <= address);
}

th_span *th_spans_find(const th_spans *spans, uint64_t address) {
    return th_spans_before(spans, th_spans_seek(spans, address), address + 1);
}

tally_status th_spans_reserve(th_spans *spans) {
    return TH_ARRAY_RESERVE(spans, spans->count + 1);
}

void th_spans_insert(th_spans *spans, th_span *span) {
    const size_t at = th_spans_seek(spans, span->address);
    memmove(spans->items + at + 1, spans->items + at, (spans->count - at) * sizeof(th_span *));
    spans->items[at] = span;
    spans->count++;
}

void th_spans_remove(th_spans *spans, const th_span *span) {
    const size_t at = th_spans_seek(spans, span->address);
    spans->count--;
    memmove(spans->items + at, spans->items + at + 1, (spans->count - at) * sizeof(th_span *));
}
