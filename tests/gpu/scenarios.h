#ifndef TESTS_GPU_SCENARIOS_H
#define TESTS_GPU_SCENARIOS_H

#include <tallyheap/tallyheap.h>

#define MIB (UINT64_C(1) << 20)
#define MUST(call) must_succeed(call, #call)

/* Ends the program unless the status is TALLY_OK. */
void must_succeed(tally_status status, const char *call);

/* Returns the number that failed. */
int run_scenarios(tally_device device);
void print_timing(tally_device device);

#endif
