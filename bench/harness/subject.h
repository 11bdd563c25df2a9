/* The allocator under test. Each benchmark program links the harness with one implementation. */
#ifndef BENCH_HARNESS_SUBJECT_H
#define BENCH_HARNESS_SUBJECT_H

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

void subject_open(void);
/* Any failure ends the program, so that a figure never comes from failed calls. */
void *subject_alloc(uint64_t size, void *stream);
/* The size and the stream are those of the allocation. Only RMM needs them. */
void subject_free(void *block, uint64_t size, void *stream);

/* Provided by the harness. */
__attribute__((noreturn)) void bench_die(const char *reason);
__attribute__((noreturn)) void bench_out_of_memory(void);

#ifdef __cplusplus
}
#endif
#endif
