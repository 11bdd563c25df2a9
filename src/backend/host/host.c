/* Every mapping is private and anonymous, so a forked child gets its own copy of each block. The
 * kernel owns the pages: an extent is only a promise, and mapping it touches none. */
#include "backend/host/host.h"

#include "backend/host/bounds.h"
#include "backend/host/zone.h"

#include <errno.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum { CACHE_LINE = 64, ANONYMOUS = MAP_PRIVATE | MAP_ANONYMOUS };

static tally_status system_failure(int code) {
    char text[128];
    return code == ENOMEM ? TALLY_ERROR_OUT_OF_MEMORY
                          : tally_backend_error(code, strerror_r(code, text, sizeof text));
}

/* Huge pages need aligned addresses, which mmap does not promise. */
static tally_status map_aligned(uint64_t size, int protection, uint64_t *address) {
    char *start = mmap(NULL, size + TH_HUGE_PAGE, protection, ANONYMOUS, -1, 0);
    if (start == MAP_FAILED)
        return system_failure(errno);
    *address = th_round_up(th_address_of(start), TH_HUGE_PAGE);
    const uint64_t skipped = *address - th_address_of(start);
    if (skipped > 0)
        (void)munmap(start, skipped);
    (void)munmap(start + skipped + size, TH_HUGE_PAGE - skipped);
    return TALLY_OK;
}

static tally_status host_allocate(void *context, uint64_t size, uint64_t *address) {
    (void)context;
    return map_aligned(size, PROT_READ | PROT_WRITE, address);
}

static tally_status host_free(void *context, uint64_t address, uint64_t size) {
    (void)context;
    return munmap(th_pointer_to(address), size) == 0 ? TALLY_OK : system_failure(errno);
}

static tally_status host_reserve(void *context, uint64_t size, uint64_t *address) {
    (void)context;
    *address = th_zone_claim(size);
    return *address != 0 ? TALLY_OK : map_aligned(size, PROT_NONE, address);
}

static tally_status host_unreserve(void *context, uint64_t address, uint64_t size) {
    if (!th_zone_holds(address))
        return host_free(context, address, size);
    th_zone_release(address);
    return TALLY_OK;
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
    (void)context, (void)extent;
    const int code = th_zone_holds(address) ? th_zone_map(address, size) : 0;
    return code == 0 ? TALLY_OK : system_failure(code);
}

static tally_status host_set_access(void *context, uint64_t address, uint64_t size) {
    (void)context;
    return mprotect(th_pointer_to(address), size, PROT_READ | PROT_WRITE) == 0
               ? TALLY_OK
               : system_failure(errno);
}

/* In a reservation, a new mapping over the old gives back the pages and their commit charge. */
static tally_status host_unmap(void *context, uint64_t address, uint64_t size) {
    if (th_zone_holds(address))
        return host_free(context, address, size);
    return mmap(th_pointer_to(address), size, PROT_NONE, ANONYMOUS | MAP_FIXED, -1, 0) != MAP_FAILED
               ? TALLY_OK
               : system_failure(errno);
}

/* Free memory stays unset: pages count only once touched, and the page cache gives way. */
static tally_status host_memory_info(void *context, int64_t *free_bytes, int64_t *total_bytes) {
    (void)context;
    const uint64_t capacity = th_host_capacity();
    *free_bytes = TALLY_UNSET;
    *total_bytes = capacity <= INT64_MAX ? (int64_t)capacity : TALLY_UNSET;
    return TALLY_OK;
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
    /* Under `ulimit -v`, real reservations would use up the program's allowance. */
    if (th_zone_exists() || th_host_address_limit() == UINT64_MAX) {
        backend->reserve = host_reserve;
        backend->unreserve = host_unreserve;
        backend->create = host_create;
        backend->release = host_release;
        backend->map = host_map;
        backend->unmap = host_unmap;
        backend->set_access = host_set_access;
    }
}
