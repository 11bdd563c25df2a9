/* Checks that segments and extents share: that memory comes back, and how it runs out. */
#ifndef TH_CHECK_CAPACITY_H
#define TH_CHECK_CAPACITY_H

#include "check/fixtures.h"

/* `allocate` and `free`, or `create` and `release`. */
typedef struct th_supply {
    const char *take_name, *give_name;
    tally_status (*take)(void *context, uint64_t size, uint64_t *memory);
    tally_status (*give)(void *context, uint64_t memory, uint64_t size);
} th_supply;

#define TH_SUPPLY(take, give)                                                                      \
    ((th_supply){#take, #give, th_tested.table.take, th_tested.table.give})

/* `cycle` takes memory and gives it back through `call`. It may make one reservation of that size.
 * Skips if free memory is not known. */
void th_require_no_leak(void (*cycle)(uint64_t size), const char *call);

/* Asks for more than the device has, within its bounds on segments, and gives everything back. A
 * refusal must be TALLY_ERROR_OUT_OF_MEMORY. False if there was none. */
bool th_runs_out(th_supply supply);

#endif
