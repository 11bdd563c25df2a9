/* Every mapping is private and anonymous, so a forked child gets its own copy of each block. The
 * kernel owns the pages: an extent is only a promise, and mapping it only opens the range. */
#include "backend/host/host.h"

#include <errno.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/sysinfo.h>
#include <unistd.h>

#define HUGE_PAGE (2 * TH_MIB)
enum { CACHE_LINE = 64, ANONYMOUS = MAP_PRIVATE | MAP_ANONYMOUS };

static tally_status system_failure(void) {
    const int code = errno;
    char text[128];
    return code == ENOMEM ? TALLY_ERROR_OUT_OF_MEMORY
                          : tally_backend_error(code, strerror_r(code, text, sizeof text));
}

/* Huge pages need aligned addresses, which mmap does not promise. */
static tally_status map_aligned(uint64_t size, int protection, uint64_t *address) {
    char *start = mmap(NULL, size + HUGE_PAGE, protection, ANONYMOUS, -1, 0);
    if (start == MAP_FAILED) {
        return system_failure();
    }
    *address = th_round_up(th_address_of(start), HUGE_PAGE);
    const uint64_t skipped = *address - th_address_of(start);
    if (skipped > 0) {
        (void)munmap(start, skipped);
    }
    (void)munmap(start + skipped + size, HUGE_PAGE - skipped);
    return TALLY_OK;
}

/* A kernel without transparent huge pages refuses, and the memory works all the same. */
static void prefer_huge_pages(uint64_t address, uint64_t size) {
    (void)madvise(th_pointer_to(address), size, MADV_HUGEPAGE);
}

static tally_status host_allocate(void *context, uint64_t size, uint64_t *address) {
    (void)context;
    const tally_status status = map_aligned(size, PROT_READ | PROT_WRITE, address);
    if (status == TALLY_OK) {
        prefer_huge_pages(*address, size);
    }
    return status;
}

static tally_status host_free(void *context, uint64_t address, uint64_t size) {
    (void)context;
    return munmap(th_pointer_to(address), size) == 0 ? TALLY_OK : system_failure();
}

static tally_status host_reserve(void *context, uint64_t size, uint64_t *address) {
    (void)context;
    return map_aligned(size, PROT_NONE, address);
}

static tally_status host_create(void *context, uint64_t size, uint64_t *extent) {
    (void)context, (void)size;
    *extent = 0;
    return TALLY_OK;
}

static tally_status host_release(void *context, uint64_t extent, uint64_t size) {
    (void)context, (void)extent, (void)size;
    return TALLY_OK;
}

static tally_status host_map(void *context, uint64_t address, uint64_t size, uint64_t extent) {
    (void)context, (void)address, (void)size, (void)extent;
    return TALLY_OK;
}

static tally_status host_set_access(void *context, uint64_t address, uint64_t size) {
    (void)context;
    if (mprotect(th_pointer_to(address), size, PROT_READ | PROT_WRITE) != 0) {
        return system_failure();
    }
    prefer_huge_pages(address, size);
    return TALLY_OK;
}

/* A new mapping over the old gives back both the pages and the kernel's commit charge. */
static tally_status host_unmap(void *context, uint64_t address, uint64_t size) {
    (void)context;
    return mmap(th_pointer_to(address), size, PROT_NONE, ANONYMOUS | MAP_FIXED, -1, 0) != MAP_FAILED
               ? TALLY_OK
               : system_failure();
}

/* Free memory stays unset: pages count only once touched, and the page cache gives way. */
static tally_status host_memory_info(void *context, int64_t *free_bytes, int64_t *total_bytes) {
    (void)context;
    struct sysinfo machine;
    if (sysinfo(&machine) != 0) {
        return system_failure();
    }
    *free_bytes = TALLY_UNSET;
    *total_bytes = (int64_t)((machine.totalram + machine.totalswap) * machine.mem_unit);
    return TALLY_OK;
}

/* Under `ulimit -v`, reserved addresses would use up the program's allowance. */
static bool address_space_is_free(void) {
    struct rlimit limit;
    return getrlimit(RLIMIT_AS, &limit) == 0 && limit.rlim_cur == RLIM_INFINITY;
}

void th_host_backend(tally_backend *backend) {
    *backend = (tally_backend){.struct_size = sizeof *backend,
                               .version = TALLY_BACKEND_VERSION,
                               .name = "host",
                               .identity = "cpu",
                               .flags = TALLY_BACKEND_SYNCHRONOUS,
                               .alignment = CACHE_LINE,
                               .granularity = (uint64_t)sysconf(_SC_PAGESIZE),
                               .allocate = host_allocate,
                               .free = host_free,
                               .memory_info = host_memory_info};
    if (address_space_is_free()) {
        backend->reserve = host_reserve;
        backend->unreserve = host_free;
        backend->create = host_create;
        backend->release = host_release;
        backend->map = host_map;
        backend->unmap = host_unmap;
        backend->set_access = host_set_access;
    }
}
