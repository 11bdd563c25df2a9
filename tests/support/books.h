/* What the two resets should do to a set of books. */
#ifndef TESTS_SUPPORT_BOOKS_H
#define TESTS_SUPPORT_BOOKS_H

#include <tallyheap/tallyheap.h>

tally_stats with_peaks_reset(tally_stats stats);
tally_stats with_cumulative_reset(tally_stats stats);

#endif
