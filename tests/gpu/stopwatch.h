#ifndef TESTS_GPU_STOPWATCH_H
#define TESTS_GPU_STOPWATCH_H

#include <stdlib.h>
#include <time.h>

static inline double seconds_now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec * 1e-9;
}

static inline int ascending(const void *left, const void *right) {
    const double a = *(const double *)left;
    const double b = *(const double *)right;
    return (a > b) - (a < b);
}

/* Sorts the samples. */
static inline double median_of(double *samples, size_t count) {
    qsort(samples, count, sizeof samples[0], ascending);
    return samples[count / 2];
}

#endif
