/* How much memory the process may have, and has. A bound that does not exist is UINT64_MAX. */
#ifndef TH_BACKEND_HOST_BOUNDS_H
#define TH_BACKEND_HOST_BOUNDS_H

#include "base/compiler.h"

#include <time.h>

/* The wall clock, which is the cheapest. If somebody sets it, idle pages only go back early. */
TH_INLINE uint32_t th_host_second(void) {
    return (uint32_t)time(NULL);
}

/* RAM and swap. */
uint64_t th_host_machine_bytes(void);
/* What the process's cgroups allow of that. It is read at most once a second. */
uint64_t th_host_capacity(void);
/* The same, if it is less than the machine has. */
uint64_t th_host_cgroup_limit(void);

/* The lower of RLIMIT_AS and RLIMIT_DATA. */
uint64_t th_host_address_limit(void);
/* Whether the kernel would map so many more bytes. */
bool th_host_would_map(uint64_t size);

/* The process's resident pages that no file backs. False if the system does not tell. */
bool th_host_resident_bytes(uint64_t *bytes);

#endif
