/* A complete backend. The chip is played by Linux: its memory is 1 GiB of shared pages, and its
 * work is done at once. Replace each system call with your driver's own. See docs/porting.md. */
#include <tallyheap/backend.h>

#include <errno.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define CAPACITY (INT64_C(1) << 30)
#define POINTER(address) ((void *)(uintptr_t)(address))
enum { READ_WRITE = PROT_READ | PROT_WRITE, UNBACKED = MAP_PRIVATE | MAP_ANONYMOUS };

/* Callbacks run on several threads at once. */
typedef struct chip {
    _Atomic int64_t used_bytes;
} chip;

/* No room must be told from other errors: the allocator answers it by giving memory back. */
static tally_status result_of(int failed) {
    if (!failed)
        return TALLY_OK;
    return errno == ENOMEM ? TALLY_ERROR_OUT_OF_MEMORY
                           : tally_backend_error(errno, strerror(errno));
}

static tally_status charge(chip *device, uint64_t size) {
    int64_t used = device->used_bytes;
    do {
        if (size > (uint64_t)(CAPACITY - used))
            return TALLY_ERROR_OUT_OF_MEMORY;
    } while (!atomic_compare_exchange_weak(&device->used_bytes, &used, used + (int64_t)size));
    return TALLY_OK;
}

/* Passes the status on, after a refund if `is_due`. */
static tally_status refund(chip *device, uint64_t size, int is_due, tally_status status) {
    device->used_bytes -= is_due ? (int64_t)size : 0;
    return status;
}

/* ---- Required: whole segments ---- */

static tally_status chip_allocate(void *device, uint64_t size, uint64_t *address) {
    if (charge(device, size) != TALLY_OK)
        return TALLY_ERROR_OUT_OF_MEMORY;
    void *start = mmap(NULL, size, READ_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    *address = (uintptr_t)start;
    /* A callback that fails must have changed nothing. */
    return refund(device, size, start == MAP_FAILED, result_of(start == MAP_FAILED));
}

static tally_status chip_free(void *device, uint64_t address, uint64_t size) {
    const tally_status status = result_of(munmap(POINTER(address), size));
    return refund(device, size, status == TALLY_OK, status);
}

/* ---- Optional: memory info ---- */

static tally_status chip_memory_info(void *device, int64_t *free_bytes, int64_t *total_bytes) {
    *free_bytes = CAPACITY - ((chip *)device)->used_bytes;
    *total_bytes = CAPACITY;
    return TALLY_OK;
}

/* ---- Optional: virtual memory. An extent is a file in memory. ---- */

static tally_status chip_reserve(void *device, uint64_t size, uint64_t *address) {
    (void)device;
    void *start = mmap(NULL, size, PROT_NONE, UNBACKED, -1, 0);
    *address = (uintptr_t)start;
    return result_of(start == MAP_FAILED);
}

static tally_status chip_unreserve(void *device, uint64_t address, uint64_t size) {
    (void)device;
    return result_of(munmap(POINTER(address), size));
}

static tally_status chip_create(void *device, uint64_t size, uint64_t *extent) {
    if (charge(device, size) != TALLY_OK)
        return TALLY_ERROR_OUT_OF_MEMORY;
    const int file = memfd_create("extent", MFD_CLOEXEC);
    const tally_status status = result_of(file < 0 || ftruncate(file, (off_t)size));
    if (status != TALLY_OK && file >= 0)
        close(file);
    *extent = (uint64_t)file;
    return refund(device, size, status != TALLY_OK, status);
}

static tally_status chip_release(void *device, uint64_t extent, uint64_t size) {
    const tally_status status = result_of(close((int)extent));
    return refund(device, size, status == TALLY_OK, status);
}

static tally_status chip_map(void *device, uint64_t address, uint64_t size, uint64_t extent) {
    (void)device;
    void *start = mmap(POINTER(address), size, READ_WRITE, MAP_SHARED | MAP_FIXED, (int)extent, 0);
    return result_of(start == MAP_FAILED);
}

/* The addresses stay reserved. */
static tally_status chip_unmap(void *device, uint64_t address, uint64_t size) {
    (void)device;
    void *start = mmap(POINTER(address), size, PROT_NONE, UNBACKED | MAP_FIXED, -1, 0);
    return result_of(start == MAP_FAILED);
}

tally_status tally_backend_entry(uint32_t index, const tally_backend **backend) {
    static chip only_chip;
    static const tally_backend table = {
        .struct_size = sizeof table,
        .version = TALLY_BACKEND_VERSION,
        .name = "chip",
        .context = &only_chip,
        /* These describe Linux. Keep only those that are true of your chip. */
        .flags = TALLY_BACKEND_SYNCHRONOUS | TALLY_BACKEND_ALIASING | TALLY_BACKEND_HOST_ACCESS,
        .alignment = 256,
        .allocate = chip_allocate,
        .free = chip_free,
        .memory_info = chip_memory_info,
        .reserve = chip_reserve,
        .unreserve = chip_unreserve,
        .create = chip_create,
        .release = chip_release,
        .map = chip_map,
        .unmap = chip_unmap,
    };
    *backend = &table;
    return index == 0 ? TALLY_OK : tally_backend_error(ENODEV, "the only chip has index 0");
}
