/* A benchmark program runs one workload on one allocator, and prints lines of JSON.
 * `valgrind --tool=callgrind --toggle-collect='measured_*'` counts the timed part alone. */
#ifndef BENCH_HARNESS_HARNESS_H
#define BENCH_HARNESS_HARNESS_H

#include "../../src/dry_run/driver/standin.h"
#include "subject.h"

#include <pthread.h>
#include <stddef.h>

void run_loop(char **arguments);
void run_turns(char **arguments);
void run_replay(char **arguments);
void run_once(char **arguments);

/* From the two arguments that every program starts with: CAPACITY virtual|plain. */
void set_up_device(char **arguments);
/* Adds the stand-in's figures to the caller's open JSON object, ends it, and zeroes the counts. */
void finish_report(double seconds);

double seconds_now(void);
uint64_t parse_count(const char *text);
void *zeroed(size_t count, size_t size);
/* All work runs on further threads, as in a real runtime: locks are cheaper in a process that has
 * never had a second one. */
pthread_t start_thread(void *(*work)(void *), void *argument);

#endif
