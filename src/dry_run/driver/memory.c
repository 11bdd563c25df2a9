/* Device memory: plain allocations, and extents with their mappings. Bytes belong to addresses, so
 * an extent that is mapped twice does not show the same ones at both. */
#include "dry_run/driver/driver.h"

/* An extent's handle is a serial number above its size in pages, so it needs no record. */
#define EXTENT_SIZE_BITS 24

static uint64_t last_extent;

static void begin(uint64_t *count) {
    th_standin_lock();
    ++*count;
}

static bool has_room(uint64_t size) {
    return size <= th_standin.room - th_standin.bytes.current;
}

static void add_mapping(uint64_t address, uint64_t size) {
    *th_standin_size_at(address) = size;
    th_standin_add(&th_standin.mappings, 1);
}

static uint64_t count_mappings(uint64_t address, uint64_t size, bool removes) {
    uint64_t count = 0;
    for (uint64_t at = address; at < address + size; count++) {
        if (!th_standin_is_device(at) || *th_standin_size_at(at) == 0)
            th_dry_stop("The stand-in GPU was given a range that is not made of whole mappings.");
        uint64_t *mapped = th_standin_size_at(at);
        at += *mapped;
        if (removes)
            *mapped = 0;
    }
    if (removes) {
        th_standin.mappings.current -= count;
        th_standin_discard(address, size + -size % TH_STANDIN_PAGE);
    }
    return count;
}

int cuMemGetInfo_v2(size_t *free_bytes, size_t *total_bytes) {
    th_standin_lock();
    const uint64_t usable =
        th_standin.room < th_standin.capacity ? th_standin.room : th_standin.capacity;
    const uint64_t used = th_standin.bytes.current;
    *free_bytes = used < usable ? usable - used : 0;
    *total_bytes = th_standin.capacity;
    return th_standin_unlock(0);
}

int cuMemAlloc_v2(th_cu_address *address, size_t size) {
    if (size == 0)
        return TH_CUDA_ERROR_INVALID_VALUE;
    begin(&th_standin.counts.allocate);
    const uint64_t start = has_room(size) ? th_standin_take_addresses(size) : 0;
    if (start == 0)
        return th_standin_unlock(TH_CUDA_ERROR_OUT_OF_MEMORY);
    th_standin_add(&th_standin.bytes, size);
    add_mapping(start, size);
    *address = start;
    return th_standin_unlock(0);
}

/* Like the real one, it first waits for the device. */
int cuMemFree_v2(th_cu_address address) {
    if (address == 0)
        return 0;
    begin(&th_standin.counts.free);
    const bool could_start = th_standin_is_device(address) && address % TH_STANDIN_PAGE == 0;
    const uint64_t size = could_start ? *th_standin_size_at(address) : 0;
    if (size == 0)
        return th_standin_unlock(TH_CUDA_ERROR_INVALID_VALUE);
    (void)cuCtxSynchronize();
    th_standin.bytes.current -= size;
    count_mappings(address, size, true);
    th_standin_return_addresses(address, size);
    return th_standin_unlock(0);
}

int cuMemGetAddressRange_v2(th_cu_address *start, size_t *size, th_cu_address address) {
    th_standin_lock();
    uint64_t at = address - address % TH_STANDIN_PAGE;
    while (th_standin_is_device(at) && *th_standin_size_at(at) == 0)
        at -= TH_STANDIN_PAGE;
    if (!th_standin_is_device(at) || address - at >= *th_standin_size_at(at))
        return th_standin_unlock(TH_CUDA_ERROR_INVALID_VALUE);
    if (start != NULL)
        *start = at;
    if (size != NULL)
        *size = *th_standin_size_at(at);
    return th_standin_unlock(0);
}

int cuMemAddressReserve(th_cu_address *address, size_t size, size_t alignment, th_cu_address hint,
                        unsigned long long flags) {
    (void)alignment, (void)hint, (void)flags;
    begin(&th_standin.counts.reserve);
    *address = th_standin_take_addresses(size);
    return th_standin_unlock(*address != 0 ? 0 : TH_CUDA_ERROR_OUT_OF_MEMORY);
}

int cuMemAddressFree(th_cu_address address, size_t size) {
    begin(&th_standin.counts.unreserve);
    th_standin_return_addresses(address, size);
    return th_standin_unlock(0);
}

int cuMemCreate(th_cu_extent *extent, size_t size, const th_cu_properties *properties,
                unsigned long long flags) {
    (void)properties, (void)flags;
    begin(&th_standin.counts.create);
    if (size % TH_STANDIN_PAGE != 0)
        return th_standin_unlock(TH_CUDA_ERROR_INVALID_VALUE);
    if (!has_room(size) || size / TH_STANDIN_PAGE >> EXTENT_SIZE_BITS != 0)
        return th_standin_unlock(TH_CUDA_ERROR_OUT_OF_MEMORY);
    th_standin_add(&th_standin.bytes, size);
    *extent = ++last_extent << EXTENT_SIZE_BITS | size / TH_STANDIN_PAGE;
    return th_standin_unlock(0);
}

int cuMemRelease(th_cu_extent extent) {
    begin(&th_standin.counts.release);
    th_standin.bytes.current -= extent % (UINT64_C(1) << EXTENT_SIZE_BITS) * TH_STANDIN_PAGE;
    return th_standin_unlock(0);
}

int cuMemMap(th_cu_address address, size_t size, size_t offset, th_cu_extent extent,
             unsigned long long flags) {
    (void)offset, (void)extent, (void)flags;
    begin(&th_standin.counts.map);
    if (!th_standin_is_device(address))
        return th_standin_unlock(TH_CUDA_ERROR_INVALID_VALUE);
    add_mapping(address, size);
    return th_standin_unlock(0);
}

int cuMemUnmap(th_cu_address address, size_t size) {
    begin(&th_standin.counts.unmap);
    th_standin.counts.unmapped_extents += count_mappings(address, size, true);
    return th_standin_unlock(0);
}

int cuMemSetAccess(th_cu_address address, size_t size, const th_cu_access *access, size_t count) {
    (void)access, (void)count;
    begin(&th_standin.counts.set_access);
    th_standin.counts.opened_extents += count_mappings(address, size, false);
    return th_standin_unlock(0);
}

int cuMemGetAllocationGranularity(size_t *granularity, const th_cu_properties *properties,
                                  th_cu_granularity_kind kind) {
    (void)properties, (void)kind;
    *granularity = TH_STANDIN_PAGE;
    return 0;
}
