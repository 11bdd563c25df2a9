/* What gpu-check and npu-check can run. Each prints lines that start with "passed", "failed" or
 * "skipped", and figures as Markdown tables, which scripts/check-gpu reads. Each returns the number
 * that failed. */
#ifndef TESTS_GPU_PARTS_H
#define TESTS_GPU_PARTS_H

#include <tallyheap/backend.h>

#include <stdbool.h>

#define MIB (UINT64_C(1) << 20)
#define COUNT_OF(array) (sizeof(array) / sizeof(array)[0])
#define MUST(call) must_succeed(call, #call)
#ifdef CHECK_ASCEND
#define CARD TALLY_DEVICE(TALLY_KIND_ASCEND, 0)
#else
#define CARD TALLY_DEVICE(TALLY_KIND_CUDA, 0)
#endif

/* Ends the program unless the status is TALLY_OK. */
void must_succeed(tally_status status, const char *call);
/* Prints that the check passed, or what its trouble was. Returns 1 if there was any. */
int conclude(const char *check, const char *trouble);
tally_backend card_backend(void);

int check_kernels(void);
int check_dependent_launch(void);
int time_warm_operations(void);
int time_driver_calls(void);

#endif
