/* The driver's memory calls. */
#include "addresses.h"
#include "api.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>

/* An extent's handle is a serial number above its size in pages, so it needs no record. */
#define EXTENT_SIZE_BITS 24

standin_state standin;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static uint64_t last_extent;
/* By page: the size of the allocation or mapping that starts there, or 0. */
static uint64_t *sizes;

static void stop(const char *reason) {
    (void)fprintf(stderr, "stand-in driver: %s\n", reason);
    abort();
}

__attribute__((constructor)) static void make_table(void) {
    sizes = mmap(NULL, STANDIN_ADDRESS_LIMIT / STANDIN_PAGE * sizeof *sizes, PROT_READ | PROT_WRITE,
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

static bool has_room(uint64_t size) {
    return size <= standin.capacity - standin.bytes.current;
}

static void add_mapping(uint64_t address, uint64_t size) {
    sizes[address / STANDIN_PAGE] = size;
    standin_add(&standin.mappings, 1);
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
    standin.mappings.current -= removes ? count : 0;
    return count;
}

int cuMemGetInfo_v2(size_t *free_bytes, size_t *total_bytes) {
    pthread_mutex_lock(&lock);
    *free_bytes = standin.capacity - standin.bytes.current;
    *total_bytes = standin.capacity;
    return end(0);
}

int cuMemAlloc_v2(th_cu_address *address, size_t size) {
    begin(&standin.counts.allocate);
    const uint64_t start = has_room(size) ? standin_take_addresses(size) : 0;
    if (start == 0)
        return end(STANDIN_OUT_OF_MEMORY);
    standin_add(&standin.bytes, size);
    add_mapping(start, size);
    *address = start;
    return end(0);
}

/* Like the real one, it first waits for the device. */
int cuMemFree_v2(th_cu_address address) {
    if (address == 0)
        return 0;
    begin(&standin.counts.free);
    standin_synchronize();
    const uint64_t size = sizes[address / STANDIN_PAGE];
    standin.bytes.current -= size;
    count_mappings(address, size, true);
    standin_return_addresses(address, size);
    return end(0);
}

int cuMemAddressReserve(th_cu_address *address, size_t size, size_t alignment, th_cu_address hint,
                        unsigned long long flags) {
    (void)alignment, (void)hint, (void)flags;
    begin(&standin.counts.reserve);
    *address = standin_take_addresses(size);
    return end(*address != 0 ? 0 : STANDIN_OUT_OF_MEMORY);
}

int cuMemAddressFree(th_cu_address address, size_t size) {
    begin(&standin.counts.unreserve);
    standin_return_addresses(address, size);
    return end(0);
}

int cuMemCreate(th_cu_extent *extent, size_t size, const th_cu_properties *properties,
                unsigned long long flags) {
    (void)properties, (void)flags;
    begin(&standin.counts.create);
    if (size % STANDIN_PAGE != 0)
        stop("an extent is not made of whole pages");
    if (!has_room(size))
        return end(STANDIN_OUT_OF_MEMORY);
    standin_add(&standin.bytes, size);
    *extent = ++last_extent << EXTENT_SIZE_BITS | size / STANDIN_PAGE;
    return end(0);
}

int cuMemRelease(th_cu_extent extent) {
    begin(&standin.counts.release);
    standin.bytes.current -= extent % (UINT64_C(1) << EXTENT_SIZE_BITS) * STANDIN_PAGE;
    return end(0);
}

int cuMemMap(th_cu_address address, size_t size, size_t offset, th_cu_extent extent,
             unsigned long long flags) {
    (void)offset, (void)extent, (void)flags;
    begin(&standin.counts.map);
    add_mapping(address, size);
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
