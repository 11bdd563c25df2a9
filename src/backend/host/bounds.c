#include "backend/host/bounds.h"

#include "backend/host/cgroup.h"

#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/sysinfo.h>
#include <unistd.h>

static th_memory_size machine(void) {
    struct sysinfo info;
    return sysinfo(&info) == 0 ? (th_memory_size){(uint64_t)info.totalram * info.mem_unit,
                                                  (uint64_t)info.totalswap * info.mem_unit}
                               : (th_memory_size){UINT64_MAX, 0};
}

uint64_t th_host_machine_bytes(void) {
    const th_memory_size size = machine();
    return size.ram + size.swap;
}

/* Limits change under a running process, as when its container is resized. Threads that race here
 * store the same figures. */
static struct {
    _Atomic uint64_t machine, allowed;
    _Atomic uint32_t second;
} latest;

uint64_t th_host_capacity(void) {
    const uint32_t now = th_host_second();
    if (atomic_load(&latest.second) != now || atomic_load(&latest.machine) == 0) {
        const th_memory_size size = machine();
        atomic_store(&latest.allowed, th_cgroup_capacity("/proc/self", size));
        atomic_store(&latest.machine, size.ram + size.swap);
        atomic_store(&latest.second, now);
    }
    return atomic_load(&latest.allowed);
}

uint64_t th_host_cgroup_limit(void) {
    const uint64_t capacity = th_host_capacity();
    return capacity < atomic_load(&latest.machine) ? capacity : UINT64_MAX;
}

uint64_t th_host_address_limit(void) {
    struct rlimit all = {RLIM_INFINITY, RLIM_INFINITY};
    struct rlimit data = all;
    (void)getrlimit(RLIMIT_AS, &all);
    (void)getrlimit(RLIMIT_DATA, &data);
    const uint64_t lower = th_min(all.rlim_cur, data.rlim_cur);
    return lower != RLIM_INFINITY ? lower : UINT64_MAX;
}

bool th_host_would_map(uint64_t size) {
    void *start = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    return start != MAP_FAILED && munmap(start, size) == 0;
}

/* The file counts pages: all that are mapped, the resident ones, and those of them in files. */
bool th_host_resident_bytes(uint64_t *bytes) {
    char line[128];
    FILE *file = fopen("/proc/self/statm", "rce");
    if (file == NULL)
        return false;
    char *rest = fgets(line, sizeof line, file);
    (void)fclose(file);
    if (rest == NULL)
        return false;
    (void)strtoull(rest, &rest, 10);
    const uint64_t resident = strtoull(rest, &rest, 10);
    const uint64_t in_files = strtoull(rest, NULL, 10);
    *bytes = th_less(resident, in_files) * (uint64_t)sysconf(_SC_PAGESIZE);
    return true;
}
