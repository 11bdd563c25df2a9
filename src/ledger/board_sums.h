/* Adding up what several processes hold on one device. */
#ifndef TH_LEDGER_BOARD_SUMS_H
#define TH_LEDGER_BOARD_SUMS_H

#include "ledger/board_reader.h"

/* Adds two figures of at least 0. It stops at INT64_MAX, since they come from other processes. */
static inline int64_t th_add_bytes(int64_t a, int64_t b) {
    return a > INT64_MAX - b ? INT64_MAX : a + b;
}

/* The same, where either may be TALLY_UNSET, and the sum then is too. */
static inline int64_t th_add_known_bytes(int64_t a, int64_t b) {
    return a == TALLY_UNSET || b == TALLY_UNSET ? TALLY_UNSET : th_add_bytes(a, b);
}

void th_sum_start(tally_totals *sum, const char *identity);
/* Adds each of the process's devices that has the sum's identity. */
void th_sum_add(tally_totals *sum, const th_board_entry *entry);

#endif
