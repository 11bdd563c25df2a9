/* The memory limits of a process's control groups, in version 1 or 2. */
#ifndef TH_BACKEND_HOST_CGROUP_H
#define TH_BACKEND_HOST_CGROUP_H

#include "base/compiler.h"

typedef struct th_memory_size {
    uint64_t ram, swap;
} th_memory_size;

/* How much of the machine's RAM and swap the process may fill. `process` is its folder in /proc.
 * What cannot be read is no limit. */
uint64_t th_cgroup_capacity(const char *process, th_memory_size machine);

#endif
