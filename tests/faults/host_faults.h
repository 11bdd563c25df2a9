/* Counts, and fails on request, the host allocations that this thread makes while it is watched. */
#ifndef TESTS_FAULTS_HOST_FAULTS_H
#define TESTS_FAULTS_HOST_FAULTS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

void host_watch(bool is_watched);
/* Fails `count` allocations in a row, from the nth (1 is the next). */
void host_fail(uint64_t nth, uint64_t count);
/* Since the thread began. */
uint64_t host_failures(void);
/* Watched allocations that have not been freed. */
size_t host_live_count(void);

#endif
