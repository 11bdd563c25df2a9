/* The allocator under test. Each benchmark program links the harness with one implementation.
 * Any failure ends the program, so that a figure never comes from failed calls. */
#ifndef BENCH_OPS_SUBJECT_H
#define BENCH_OPS_SUBJECT_H

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

void subject_open(void);
void *subject_alloc(uint64_t size);
void subject_free(void *block);
/* How often the allocator has asked its driver for memory. */
int64_t subject_driver_allocs(void);

/* Provided by the harness. */
__attribute__((noreturn)) void bench_die(const char *reason);

#ifdef __cplusplus
}
#endif
#endif
