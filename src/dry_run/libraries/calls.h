/* Ways to define a library's calls without its headers. tests/dry_run/test_library_headers.py
 * checks the definitions, and each constant that bears NVIDIA's name, against the real headers.
 *
 * A call writes every handle, size, count, status and index that it returns. A tensor's elements
 * are left as an idle kernel leaves them. Success is 0 in every library. */
#ifndef TH_DRY_RUN_LIBRARIES_CALLS_H
#define TH_DRY_RUN_LIBRARIES_CALLS_H

#include <stdarg.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "dry_run/define.h"
#include "dry_run/order.h"

#define DEFINE(...) TH_DRY_DEFINE(int, __VA_ARGS__)
#define SUCCEEDS TH_DRY_SUCCEEDS

/* The statement sees the first `count` integers and pointers as argument[]. Linux passes these to
 * a variadic function as to any other, and floating-point arguments apart from them. */
#define DOES(name, count, ...)                                                                     \
    DEFINE(name, void *first, ...) {                                                               \
        void *argument[count] = {first};                                                           \
        va_list rest;                                                                              \
        va_start(rest, first);                                                                     \
        for (int i = 1; i < (count); i++)                                                          \
            argument[i] = va_arg(rest, void *);                                                    \
        va_end(rest);                                                                              \
        __VA_ARGS__;                                                                               \
        return 0;                                                                                  \
    }
#define INT_AT(index) ((int)(intptr_t)argument[index])

/* A handle or descriptor that nothing reads, so that its destructor need only succeed. */
#define CREATES(name) DOES(name, 1, *(void **)argument[0] = &th_library_token)
extern char th_library_token;

#define GIVES_NO_BYTES(name, index) DOES(name, (index) + 1, *(size_t *)argument[index] = 0)

/* For each of BLAS's element types, as in FOR_TYPES(SUCCEEDS, cublas, gemm_v2). */
#define FOR_TYPES(define, prefix, suffix)                                                          \
    define(prefix##S##suffix) define(prefix##D##suffix) define(prefix##C##suffix)                  \
        define(prefix##Z##suffix)

#define WORKSPACE_CAVEAT(library, work)                                                            \
    library " ran " work ". Its workspaces are counted as zero, so the peak is a lower bound."

/* Zeroed host memory. The run stops if there is none. */
void *th_library_allocate(size_t size);

/* Zeroes ints on the device. Here and below, NULL is an output that the caller does not want. */
void th_library_zero(void *on_device, int count);
/* Fills each row of ints on the device with first, first + 1, ... */
void th_library_count_up(void *on_device, int first, int length, int rows);

#endif
