/* A benchmark program runs one workload on one allocator, and prints one JSON object.
 * `valgrind --tool=callgrind --toggle-collect='measured_*'` counts the timed part alone. */
#ifndef BENCH_HARNESS_HARNESS_H
#define BENCH_HARNESS_HARNESS_H

#include "../standin/standin.h"
#include "subject.h"

#include <pthread.h>
#include <stddef.h>

enum { LOOP_ARGUMENTS = 5, REPLAY_ARGUMENTS = 3 };

void run_loop(char **arguments);
void run_replay(char **arguments);

double seconds_now(void);
uint64_t parse_count(const char *text);
void *zeroed(size_t count, size_t size);
/* All work runs on further threads, as in a real runtime: locks are cheaper in a process that has
 * never had a second one. */
pthread_t start_thread(void *(*work)(void *), void *argument);

#endif
