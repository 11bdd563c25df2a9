/* A file of events, from `flatten` or from bench/events.py, is a plain array of these. */
#ifndef BENCH_HARNESS_EVENTS_H
#define BENCH_HARNESS_EVENTS_H

#include <stdint.h>

typedef struct flat_event {
    uint64_t size;
    uint32_t block;
    uint16_t stream;
    uint16_t frees;
} flat_event;

#endif
