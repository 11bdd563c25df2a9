/* A fresh pool on a fresh device, which must come out clean when the test closes it. */
#ifndef TESTS_SUPPORT_RIG_H
#define TESTS_SUPPORT_RIG_H

#include "check.h"

#include <stdbool.h>
#include <tallyheap/sim.h>

typedef enum rig_backend { RIG_HOST, RIG_SIM, RIG_SIM_PLAIN } rig_backend;

typedef struct rig {
    rig_backend backend;
    tally_device device;
    tally_allocator *pool;
    bool misuse_expected;
} rig;

/* Entries for a cmocka list. The test reads its backend with backend_of(state). */
#define ON_BACKEND(test, backend, label)                                                           \
    {                                                                                              \
#test " on " label, test, NULL, NULL, &(rig_backend) {                                     \
            backend                                                                                \
        }                                                                                          \
    }
#define ON_BOTH_SIMS(test)                                                                         \
    ON_BACKEND(test, RIG_SIM, "sim"), ON_BACKEND(test, RIG_SIM_PLAIN, "sim-plain")
#define ON_ALL_BACKENDS(test) ON_BACKEND(test, RIG_HOST, "host"), ON_BOTH_SIMS(test)

static inline rig_backend backend_of(void **state) {
    return *(rig_backend *)*state;
}

/* Either set of options may be NULL. The host ignores `sim_options`. */
rig rig_open(rig_backend backend, const char *sim_options, const char *pool_options);
/* Checks that the books are true, that the device is left empty, and that no rule was broken. */
void rig_close(rig *self);

/* Checks the books against a walk of the heap and against the simulated device's own count. */
void rig_verify(const rig *self);
tally_sim_report rig_report(const rig *self);
/* Queues a write on a simulated device. A race, or unmapped memory, fails the test. */
void rig_write(const rig *self, tally_stream stream, const void *block, int64_t size);

tally_stream stream_number(uintptr_t number);
#define S1 stream_number(1)
#define S2 stream_number(2)
#define S3 stream_number(3)

#define must_alloc(pool, size) alloc_or_fail(pool, size, NULL, __FILE__, __LINE__)
#define must_alloc_on(pool, size, stream) alloc_or_fail(pool, size, stream, __FILE__, __LINE__)
void *alloc_or_fail(tally_allocator *pool, int64_t size, tally_stream stream, const char *file,
                    int line);
/* Allocates and frees, which leaves that much in the cache. */
void warm_cache(tally_allocator *pool, int64_t size);
/* Frees each block and sets its entry to NULL. */
void free_all(tally_allocator *pool, void **blocks, size_t count);
/* Asks for a block that must be refused with this verdict, and returns the figures. */
tally_oom expect_oom(tally_allocator *pool, int64_t size, tally_stream stream, int64_t verdict);
tally_stats stats_of(tally_allocator *pool);
int64_t committed_of(tally_allocator *pool);

bool ranges_overlap(const void *first, int64_t first_size, const void *second, int64_t second_size);

#endif
