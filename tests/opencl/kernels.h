/* Two queues, and kernels that write and check numbered patterns. */
#ifndef TESTS_OPENCL_KERNELS_H
#define TESTS_OPENCL_KERNELS_H

#include "support/check.h"

#include <CL/cl.h>

#define assert_cl(call) assert_is(call, CL_SUCCESS)

typedef struct comparisons {
    cl_uint blocks, wrong_words;
} comparisons;

typedef struct workshop {
    cl_device_id device;
    cl_context context;
    cl_command_queue queues[2];
    cl_kernel write, scramble, compare;
    comparisons *counts; /* one for each queue */
} workshop;

/* Memory that holds a pattern, as it is after `rounds` of scrambling. */
typedef struct pattern {
    void *start;
    size_t words;
    cl_uint seed, rounds;
} pattern;

/* In the context and on the device of a queue. */
workshop workshop_beside(cl_command_queue queue);
workshop workshop_on_first_device(void);
void workshop_close(workshop *shop);

void queue_write(const workshop *shop, int queue, pattern target);
/* Reads `source`, and writes it to `target` with one more round. */
pattern queue_scramble(const workshop *shop, int queue, void *target, pattern source);
void queue_compare(const workshop *shop, int queue, pattern expected);
/* Finishes both queues, and gives the sums since the last call. */
comparisons collect(const workshop *shop);

/* Stops a queue until the gate is opened. */
cl_event close_gate(const workshop *shop, int queue);
void open_gate(cl_event gate);
/* An event for the work now in the queue, for the caller to release. */
cl_event mark(const workshop *shop, int queue);
void follow(const workshop *shop, int queue, int earlier);

#endif
