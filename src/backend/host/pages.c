#include "backend/host/pages.h"

#include "base/memcheck.h"

#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

/* Below this, asking the kernel costs more than writing. */
#define WORTH_ASKING (128 * TH_KIB)
enum { PAGES_PER_QUERY = 4096, STRIDE = 64 * 1024 };

static uint64_t page_size(void) {
    return (uint64_t)sysconf(_SC_PAGESIZE);
}

static th_span whole_pages(th_span range) {
    const uint64_t start = th_round_up(range.address, page_size());
    return (th_span){start, th_less(th_round_down(th_span_end(&range), page_size()), start)};
}

bool th_host_drop(th_span range) {
    const th_span pages = whole_pages(range);
    return pages.size == 0 || madvise(th_pointer_to(pages.address), pages.size, MADV_DONTNEED) == 0;
}

uint64_t th_host_resident_in(th_span range) {
    const th_span pages = whole_pages(range);
    const uint64_t page = page_size();
    uint64_t found = 0;
    for (uint64_t at = 0; at < pages.size; at += PAGES_PER_QUERY * page) {
        unsigned char resident[PAGES_PER_QUERY];
        const uint64_t count = th_min(PAGES_PER_QUERY, (pages.size - at) / page);
        if (mincore(th_pointer_to(pages.address + at), count * page, resident) != 0)
            return pages.size;
        for (uint64_t i = 0; i < count; i++)
            found += resident[i] & 1U;
    }
    return found * page;
}

/* A kernel without transparent huge pages refuses, and the memory works all the same. */
void th_host_advise(th_span range, bool is_huge) {
    if (range.size > 0) {
        (void)madvise(th_pointer_to(range.address), range.size,
                      is_huge ? MADV_HUGEPAGE : MADV_NOHUGEPAGE);
    }
}

static bool is_zero(const char *start, uint64_t size) {
    return size == 0 || (start[0] == 0 && memcmp(start, start + 1, size - 1) == 0);
}

/* A page that has only been read shares the kernel's zero page, until somebody writes to it. */
static void clear_dirty(char *start, uint64_t size) {
    for (uint64_t at = 0; at < size; at += STRIDE) {
        const uint64_t length = th_min(STRIDE, size - at);
        if (!is_zero(start + at, length))
            memset(start + at, 0, length);
    }
}

/* A page that is not resident may be in swap, so it is dropped rather than trusted. */
static void clear_run(char *start, uint64_t size, bool is_resident) {
    if (is_resident || !th_host_drop((th_span){th_address_of(start), size}))
        clear_dirty(start, size);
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

static void clear_in_place(th_span pages) {
    const uint64_t page = page_size();
    for (uint64_t at = 0; at < pages.size; at += PAGES_PER_QUERY * page) {
        clear_pages(th_pointer_to(pages.address + at),
                    th_min(PAGES_PER_QUERY, (pages.size - at) / page), page);
    }
}

void th_host_zero(void *start, uint64_t size, bool drops) {
    /* Memcheck objects to a look at bytes that were never written. */
    if ((size < WORTH_ASKING && !drops) || size < 2 * page_size() || th_memcheck_is_running()) {
        memset(start, 0, size);
        return;
    }
    const th_span block = {th_address_of(start), size};
    const th_span pages = whole_pages(block);
    if (!drops || !th_host_drop(pages))
        clear_in_place(pages);
    clear_dirty(start, pages.address - block.address);
    clear_dirty(th_pointer_to(th_span_end(&pages)), th_span_end(&block) - th_span_end(&pages));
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
            th_host_zero(to + at - zeros, zeros, false);
            zeros = 0;
        }
        memcpy(to + at, from + at, length);
    }
    th_host_zero(to + size - zeros, zeros, false);
}
