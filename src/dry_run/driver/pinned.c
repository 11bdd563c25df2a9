/* Pinned memory, which is ordinary host memory that the driver remembers. */
#include "dry_run/driver/driver.h"

#include <search.h>
#include <stdlib.h>
#include <sys/mman.h>

typedef struct pinned {
    uint64_t start, size;
    bool is_ours;
} pinned;

static void *tree;

/* Ranges that overlap are equal. */
static int compare(const void *left, const void *right) {
    const pinned *a = left, *b = right;
    return (a->start >= b->start + b->size) - (b->start >= a->start + a->size);
}

static int remember(pinned range) {
    pinned *kept = th_standin_record(sizeof *kept);
    *kept = range;
    th_standin_lock();
    pinned **found = tsearch(kept, &tree, compare);
    if (found != NULL && *found == kept)
        return th_standin_unlock(0);
    free(kept);
    return th_standin_unlock(found == NULL ? TH_CUDA_ERROR_OUT_OF_MEMORY
                                           : TH_CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED);
}

/* Gives the size, or 0 if no such range starts there. */
static uint64_t forget(void *start, bool is_ours) {
    const pinned key = {(uintptr_t)start, 1, is_ours};
    uint64_t size = 0;
    th_standin_lock();
    pinned **found = tfind(&key, &tree, compare);
    if (found != NULL && (*found)->start == key.start && (*found)->is_ours == is_ours) {
        pinned *kept = *found;
        size = kept->size;
        (void)tdelete(&key, &tree, compare);
        free(kept);
    }
    (void)th_standin_unlock(0);
    return size;
}

bool th_standin_is_pinned(uint64_t address) {
    th_standin_lock();
    return th_standin_unlock(tfind(&(pinned){.start = address, .size = 1}, &tree, compare) != NULL);
}

int cuMemHostAlloc(void **address, size_t size, unsigned flags) {
    (void)flags;
    *address = NULL;
    if (size == 0)
        return 0;
    void *start = mmap(NULL, size, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    /* An error would be taken for the card's being full. */
    if (start == MAP_FAILED)
        th_dry_stop("The host has no memory left for the pinned memory that the program asks for.");
    *address = start;
    return remember((pinned){(uintptr_t)start, size, true});
}

int cuMemFreeHost(void *address) {
    const uint64_t size = forget(address, true);
    return size != 0 && munmap(address, size) == 0 ? 0 : TH_CUDA_ERROR_INVALID_VALUE;
}

int cuMemHostRegister_v2(void *address, size_t size, unsigned flags) {
    (void)flags;
    if (address == NULL || size == 0)
        return TH_CUDA_ERROR_INVALID_VALUE;
    return remember((pinned){(uintptr_t)address, size, false});
}

int cuMemHostUnregister(void *address) {
    return forget(address, false) != 0 ? 0 : TH_CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED;
}
