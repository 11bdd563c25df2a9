/* The driver's memory calls. */
#include "api.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>

#define ADDRESS_LIMIT (UINT64_C(1) << 47)
/* An extent's handle is a serial number above its size in pages, so it needs no record. */
#define EXTENT_SIZE_BITS 24

standin_state standin;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static uint64_t lowest_address = ADDRESS_LIMIT, last_extent;
/* By page: the size of the allocation or mapping that starts there, or 0. */
static uint64_t *sizes;

static void stop(const char *reason) {
    (void)fprintf(stderr, "stand-in driver: %s\n", reason);
    abort();
}

__attribute__((constructor)) static void make_table(void) {
    sizes = mmap(NULL, ADDRESS_LIMIT / STANDIN_PAGE * sizeof *sizes, PROT_READ | PROT_WRITE,
                 MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (sizes == MAP_FAILED)
        stop("no host memory for its table");
}

static void begin(uint64_t *count) {
    pthread_mutex_lock(&lock);
    ++*count;
}

static int end(int code) {
    pthread_mutex_unlock(&lock);
    return code;
}

/* Downwards, as mmap gives them. The order matters, since allocators break ties by address. */
static uint64_t take_addresses(uint64_t size) {
    if (size >= lowest_address - STANDIN_PAGE)
        stop("its addresses, which it never reuses, have run out");
    lowest_address = (lowest_address - size) / STANDIN_PAGE * STANDIN_PAGE;
    return lowest_address;
}

static bool take_bytes(uint64_t size) {
    if (size > standin.capacity - standin.used)
        return false;
    standin.used += size;
    if (standin.used > standin.peak)
        standin.peak = standin.used;
    return true;
}

static uint64_t count_mappings(uint64_t address, uint64_t size, bool removes) {
    uint64_t count = 0;
    for (const uint64_t limit = address + size; address < limit; count++) {
        uint64_t *mapped = &sizes[address / STANDIN_PAGE];
        if (*mapped == 0)
            stop("a range is not made of whole mappings");
        address += *mapped;
        if (removes)
            *mapped = 0;
    }
    return count;
}

int cuMemGetInfo_v2(size_t *free_bytes, size_t *total_bytes) {
    pthread_mutex_lock(&lock);
    *free_bytes = standin.capacity - standin.used;
    *total_bytes = standin.capacity;
    return end(0);
}

int cuMemAlloc_v2(th_cu_address *address, size_t size) {
    begin(&standin.counts.allocate);
    if (!take_bytes(size))
        return end(STANDIN_OUT_OF_MEMORY);
    *address = take_addresses(size);
    sizes[*address / STANDIN_PAGE] = size;
    return end(0);
}

/* Like the real one, it first waits for the device. */
int cuMemFree_v2(th_cu_address address) {
    if (address == 0)
        return 0;
    begin(&standin.counts.free);
    standin_synchronize();
    standin.used -= sizes[address / STANDIN_PAGE];
    sizes[address / STANDIN_PAGE] = 0;
    return end(0);
}

int cuMemAddressReserve(th_cu_address *address, size_t size, size_t alignment, th_cu_address hint,
                        unsigned long long flags) {
    (void)alignment, (void)hint, (void)flags;
    begin(&standin.counts.reserve);
    *address = take_addresses(size);
    return end(0);
}

int cuMemAddressFree(th_cu_address address, size_t size) {
    (void)address, (void)size;
    begin(&standin.counts.unreserve);
    return end(0);
}

int cuMemCreate(th_cu_extent *extent, size_t size, const th_cu_properties *properties,
                unsigned long long flags) {
    (void)properties, (void)flags;
    begin(&standin.counts.create);
    if (size % STANDIN_PAGE != 0)
        stop("an extent is not made of whole pages");
    if (!take_bytes(size))
        return end(STANDIN_OUT_OF_MEMORY);
    *extent = ++last_extent << EXTENT_SIZE_BITS | size / STANDIN_PAGE;
    return end(0);
}

int cuMemRelease(th_cu_extent extent) {
    begin(&standin.counts.release);
    standin.used -= extent % (UINT64_C(1) << EXTENT_SIZE_BITS) * STANDIN_PAGE;
    return end(0);
}

int cuMemMap(th_cu_address address, size_t size, size_t offset, th_cu_extent extent,
             unsigned long long flags) {
    (void)offset, (void)extent, (void)flags;
    begin(&standin.counts.map);
    sizes[address / STANDIN_PAGE] = size;
    return end(0);
}

int cuMemUnmap(th_cu_address address, size_t size) {
    begin(&standin.counts.unmap);
    standin.counts.unmapped_extents += count_mappings(address, size, true);
    return end(0);
}

int cuMemSetAccess(th_cu_address address, size_t size, const th_cu_access *access, size_t count) {
    (void)access, (void)count;
    begin(&standin.counts.set_access);
    standin.counts.opened_extents += count_mappings(address, size, false);
    return end(0);
}

int cuMemGetAllocationGranularity(size_t *granularity, const th_cu_properties *properties,
                                  th_cu_granularity_kind kind) {
    (void)properties, (void)kind;
    *granularity = STANDIN_PAGE;
    return 0;
}
