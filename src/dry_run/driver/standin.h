/* The state of the byte-less driver's one device. A dry run sets it up through the variables of
 * order.h. The benchmarks link the driver, set it up directly, and read what it has counted.
 *
 * It is built to be cheap, so it checks little. Misuse is for the tests' strict driver to find. */
#ifndef TH_DRY_RUN_DRIVER_STANDIN_H
#define TH_DRY_RUN_DRIVER_STANDIN_H

#include <stdbool.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

enum { TH_STANDIN_PAGE = 2 << 20, TH_STANDIN_MAX_STREAMS = 1024 };

/* Memory calls, failed ones included. */
#define TH_STANDIN_CALLS(X)                                                                        \
    X(allocate) X(free) X(reserve) X(unreserve) X(create) X(release) X(map) X(unmap) X(set_access)

typedef struct th_standin_counts {
#define TH_STANDIN_FIELD(name) uint64_t name;
    TH_STANDIN_CALLS(TH_STANDIN_FIELD)
    /* One call may cover many extents, and a driver works on each. */
    uint64_t unmapped_extents, opened_extents;
    uint64_t host_waits; /* for work that had not finished */
} th_standin_counts;

typedef struct th_standin_gauge {
    uint64_t current, peak;
} th_standin_gauge;

typedef struct th_standin_state {
    const struct th_gpu_card *card;
    /* What the device reports, and what can be allocated. */
    uint64_t capacity, room;
    /* A plain allocation counts in all three. */
    th_standin_gauge bytes, addresses, mappings;
    bool lacks_virtual_memory;
    /* Addresses are then mere numbers, which saves a system call for each release. */
    bool is_never_touched;
    th_standin_counts counts;
    /* Time is counted in th_standin_launch. Work ends `lag` of them later, or when the host waits.
     */
    uint64_t now, lag;
    uint64_t last_launch[TH_STANDIN_MAX_STREAMS];
    uint32_t last_stream;
} th_standin_state;

__attribute__((visibility("default"))) extern th_standin_state th_standin;

/* Gives this thread's next copy of one integer to the host the count that a kernel, such as that of
 * nonzero(), would have written. A negative count withdraws it. */
__attribute__((visibility("default"))) void th_standin_answer_next_read(int64_t count);

/* Stream 0 is the default stream. The shift keeps the others off CUDA's special handles. */
static inline void *th_standin_stream(uint32_t index) {
    return (void *)((uintptr_t)index << 8);
}

static inline void th_standin_launch(uint32_t stream_index) {
    th_standin.last_launch[stream_index] = ++th_standin.now;
    th_standin.last_stream = stream_index;
}

static inline void th_standin_add(th_standin_gauge *gauge, uint64_t amount) {
    gauge->current += amount;
    if (gauge->current > gauge->peak)
        gauge->peak = gauge->current;
}

static inline uint64_t th_standin_driver_calls(const th_standin_counts *counts) {
    uint64_t total = 0;
#define TH_STANDIN_ADD(name) total += counts->name;
    TH_STANDIN_CALLS(TH_STANDIN_ADD)
    return total;
}

#ifdef __cplusplus
}
#endif
#endif
