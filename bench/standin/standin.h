/* The one device that every allocator is measured on. It has a capacity and no bytes, and counts
 * what is asked of it. runtime.c shows it as libcudart.so, and the rest as libcuda.so.1.
 *
 * It is built to be cheap, so it checks little. Misuse is for the strict `sim` device to find. */
#ifndef BENCH_STANDIN_H
#define BENCH_STANDIN_H

#include <stdbool.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define STANDIN_API __attribute__((visibility("default")))

enum { STANDIN_PAGE = 2 << 20, STANDIN_MAX_STREAMS = 1024 };

/* The driver and the runtime agree on these codes. */
enum { STANDIN_OUT_OF_MEMORY = 2, STANDIN_NOT_READY = 600, STANDIN_NOT_SUPPORTED = 801 };

/* Memory calls, failed ones included. */
#define STANDIN_CALLS(X)                                                                           \
    X(allocate) X(free) X(reserve) X(unreserve) X(create) X(release) X(map) X(unmap) X(set_access)

typedef struct standin_counts {
#define STANDIN_FIELD(name) uint64_t name;
    STANDIN_CALLS(STANDIN_FIELD)
    /* One call may cover many extents, and a driver works on each. */
    uint64_t unmapped_extents, opened_extents;
    uint64_t host_waits; /* for work that had not finished */
} standin_counts;

typedef struct standin_gauge {
    uint64_t current, peak;
} standin_gauge;

typedef struct standin_state {
    uint64_t capacity;
    /* A plain allocation counts in all three. */
    standin_gauge bytes, addresses, mappings;
    bool lacks_virtual_memory;
    standin_counts counts;
    /* Time is counted in launches. Work ends `lag` launches later, or when the host waits. */
    uint64_t now, lag;
    uint64_t last_launch[STANDIN_MAX_STREAMS];
    uint32_t last_stream;
} standin_state;

STANDIN_API extern standin_state standin;

/* Stream 0 is the default stream. The shift keeps the others off CUDA's special handles. */
static inline void *standin_stream(uint32_t index) {
    return (void *)((uintptr_t)index << 8);
}

static inline void standin_launch(uint32_t stream_index) {
    standin.last_launch[stream_index] = ++standin.now;
    standin.last_stream = stream_index;
}

static inline void standin_add(standin_gauge *gauge, uint64_t amount) {
    gauge->current += amount;
    if (gauge->current > gauge->peak)
        gauge->peak = gauge->current;
}

static inline uint64_t standin_driver_calls(const standin_counts *counts) {
    uint64_t total = 0;
#define STANDIN_ADD(name) total += counts->name;
    STANDIN_CALLS(STANDIN_ADD)
    return total;
}

/* Waits for every stream. The driver API has this as cuCtxSynchronize. */
STANDIN_API int standin_synchronize(void);
/* A function of the driver by its name, or one that fails with STANDIN_NOT_SUPPORTED. */
STANDIN_API void *standin_entry_point(const char *name);

#ifdef __cplusplus
}
#endif
#endif
