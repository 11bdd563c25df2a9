/* Zeroing and copying that leave fresh pages untouched. */
#include "backend/host/host.h"
#include "base/memcheck.h"

#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

/* Below this, asking the kernel costs more than writing. */
#define WORTH_ASKING (128 * TH_KIB)
enum { PAGES_PER_QUERY = 4096, STRIDE = 64 * 1024 };

static bool is_zero(const char *start, uint64_t size) {
    return size == 0 || (start[0] == 0 && memcmp(start, start + 1, size - 1) == 0);
}

/* A page that has only been read shares the kernel's zero page, until somebody writes to it. */
static void clear_dirty(char *start, uint64_t size) {
    for (uint64_t at = 0; at < size; at += STRIDE) {
        const uint64_t length = th_min(STRIDE, size - at);
        if (!is_zero(start + at, length)) {
            memset(start + at, 0, length);
        }
    }
}

/* A page that is not resident may be in swap, so it is dropped rather than trusted. */
static void clear_run(char *start, uint64_t size, bool is_resident) {
    if (is_resident || madvise(start, size, MADV_DONTNEED) != 0) {
        clear_dirty(start, size);
    }
}

static void clear_pages(char *start, uint64_t count, uint64_t page) {
    unsigned char resident[PAGES_PER_QUERY];
    if (mincore(start, count * page, resident) != 0) {
        clear_run(start, count * page, false);
        return;
    }
    for (uint64_t first = 0, end = 1; first < count; end++) {
        if (end == count || ((resident[end] ^ resident[first]) & 1) != 0) {
            clear_run(start + first * page, (end - first) * page, (resident[first] & 1) != 0);
            first = end;
        }
    }
}

void th_host_zero(void *start, uint64_t size) {
    const uint64_t page = (uint64_t)sysconf(_SC_PAGESIZE);
    /* Memcheck objects to a look at bytes that were never written. */
    if (size < th_max(WORTH_ASKING, 2 * page) || th_memcheck_is_running()) {
        memset(start, 0, size);
        return;
    }
    char *bytes = start;
    const uint64_t head = th_round_up(th_address_of(start), page) - th_address_of(start);
    const uint64_t end = head + th_round_down(size - head, page);
    for (uint64_t at = head; at < end; at += PAGES_PER_QUERY * page) {
        clear_pages(bytes + at, th_min(PAGES_PER_QUERY, (end - at) / page), page);
    }
    clear_dirty(bytes, head);
    clear_dirty(bytes + end, size - end);
}

void th_host_copy(void *target, const void *source, uint64_t size) {
    if (th_memcheck_is_running()) {
        memcpy(target, source, size);
        return;
    }
    char *to = target;
    const char *from = source;
    uint64_t zeros = 0;
    for (uint64_t at = 0; at < size; at += STRIDE) {
        const uint64_t length = th_min(STRIDE, size - at);
        if (is_zero(from + at, length)) {
            zeros += length;
            continue;
        }
        if (zeros > 0) {
            th_host_zero(to + at - zeros, zeros);
            zeros = 0;
        }
        memcpy(to + at, from + at, length);
    }
    th_host_zero(to + size - zeros, zeros);
}
