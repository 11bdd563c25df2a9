/* The device's address space: one sparse mapping, of which only touched pages take host memory. It
 * is of a memory file, since private memory would count against `ulimit -d` and strict overcommit.
 *
 * Addresses run downwards, as mmap gives them. The order matters, since allocators break ties by
 * address. Returned ranges serve only when the fresh ones are gone, so a call seldom searches. */
#include "dry_run/driver/driver.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#define UNTOUCHED_SPAN (UINT64_C(1) << 47)
#define LARGEST_SPAN (UINT64_C(1) << 45)

typedef struct range {
    uint64_t start, size;
    struct range *next;
} range;

static uint64_t base;
static _Atomic uint64_t span;
static uint64_t *sizes;
static range fresh; /* the first in the list */

static uint64_t whole_pages(uint64_t size) {
    return (size + TH_STANDIN_PAGE - 1) / TH_STANDIN_PAGE * TH_STANDIN_PAGE;
}

static void *map_sparse(void *at, uint64_t size) {
    const int file = memfd_create("tallyheap stand-in GPU", MFD_CLOEXEC);
    if (file < 0)
        th_dry_stop("The stand-in GPU cannot create the memory file behind its addresses.");
    const int flags = MAP_SHARED | MAP_NORESERVE | (at != NULL ? MAP_FIXED : 0);
    void *start = ftruncate(file, (off_t)size) == 0
                      ? mmap(at, size, PROT_READ | PROT_WRITE, flags, file, 0)
                      : MAP_FAILED;
    (void)close(file);
    if (start != MAP_FAILED) {
        (void)madvise(start, size, MADV_DONTDUMP);
        (void)madvise(start, size, MADV_NOHUGEPAGE);
    }
    return start;
}

/* Half of a limit on addresses is left to the program. */
static uint64_t allowed_span(void) {
    struct rlimit addresses, file;
    (void)getrlimit(RLIMIT_AS, &addresses);
    (void)getrlimit(RLIMIT_FSIZE, &file);
    const uint64_t limit =
        addresses.rlim_cur / 2 < file.rlim_cur ? addresses.rlim_cur / 2 : file.rlim_cur;
    return limit < LARGEST_SPAN ? limit : LARGEST_SPAN;
}

static uint64_t map_space(void) {
    for (uint64_t pages = allowed_span() / TH_STANDIN_PAGE; pages > 2; pages /= 2) {
        void *start = map_sparse(NULL, pages * TH_STANDIN_PAGE);
        if (start != MAP_FAILED) {
            base = whole_pages((uintptr_t)start);
            return (pages - 1) * TH_STANDIN_PAGE;
        }
    }
    return 0;
}

/* Not at load time, since every program of a dry run loads the driver and few use it. */
static void open_space(void) {
    const uint64_t size = th_standin.is_never_touched ? UNTOUCHED_SPAN : map_space();
    if (size == 0)
        return;
    sizes = mmap(NULL, size / TH_STANDIN_PAGE * sizeof *sizes, PROT_READ | PROT_WRITE,
                 MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (sizes == MAP_FAILED)
        th_dry_stop("The host has no memory left for the stand-in GPU's table of addresses.");
    /* The first page is left out, since its address may be 0. */
    fresh = (range){base + TH_STANDIN_PAGE, size - TH_STANDIN_PAGE, NULL};
    span = size;
}

void th_standin_leave_parents_memory(void) {
    if (base != 0 && map_sparse((void *)(uintptr_t)base, span) == MAP_FAILED)
        th_dry_stop("A forked process cannot get addresses of its own for the stand-in GPU.");
}

static uint64_t take_first_fit(uint64_t size) {
    range *before = NULL, *found = &fresh;
    for (; found != NULL && found->size < size; found = found->next)
        before = found;
    if (found == NULL)
        return 0;
    th_standin_add(&th_standin.addresses, size);
    found->size -= size;
    const uint64_t start = found->start + found->size;
    if (found->size == 0 && before != NULL) {
        before->next = found->next;
        free(found);
    }
    return start;
}

static int by_start(const void *left, const void *right) {
    const range *a = left, *b = right;
    return (a->start > b->start) - (a->start < b->start);
}

static void merge_neighbours(void) {
    size_t count = 0;
    for (const range *each = fresh.next; each != NULL; each = each->next)
        count++;
    range *sorted = th_standin_record((count + 1) * sizeof *sorted);
    for (size_t i = 0; i < count; i++) {
        range *taken = fresh.next;
        sorted[i] = *taken;
        fresh.next = taken->next;
        free(taken);
    }
    qsort(sorted, count, sizeof *sorted, by_start);
    range *last = &fresh;
    for (size_t i = 0; i < count; i++) {
        if (last->start + last->size != sorted[i].start) {
            last = last->next = th_standin_record(sizeof *last);
            last->start = sorted[i].start;
        }
        last->size += sorted[i].size;
    }
    free(sorted);
}

uint64_t th_standin_take_addresses(uint64_t size) {
    if (span == 0)
        open_space();
    if (size > LARGEST_SPAN && !th_standin.is_never_touched)
        return 0;
    uint64_t start = take_first_fit(whole_pages(size));
    if (start == 0) {
        merge_neighbours();
        start = take_first_fit(whole_pages(size));
    }
    /* A card would have had the addresses, so "out of memory" would be a false answer. */
    if (start == 0 && !th_standin.is_never_touched)
        th_dry_stop("The stand-in GPU has run out of addresses, which it takes from the process's "
                    "own. If `ulimit -v` or `ulimit -f` is set, lift it: the addresses hold no "
                    "memory, and `ulimit -d` does not count them.");
    return start;
}

void th_standin_return_addresses(uint64_t start, uint64_t size) {
    size = whole_pages(size);
    th_standin.addresses.current -= size;
    range *returned = th_standin_record(sizeof *returned);
    *returned = (range){start, size, fresh.next};
    fresh.next = returned;
}

bool th_standin_is_device(uint64_t address) {
    const uint64_t size = span;
    return size != 0 && address - base < size;
}

uint64_t *th_standin_size_at(uint64_t address) {
    return &sizes[(address - base) / TH_STANDIN_PAGE];
}

void th_standin_discard(uint64_t start, uint64_t size) {
    if (th_standin.is_never_touched)
        return;
    const uint64_t page = (uint64_t)sysconf(_SC_PAGESIZE);
    const uint64_t to_boundary = -start % page, head = to_boundary < size ? to_boundary : size;
    const uint64_t tail = (size - head) % page;
    char *bytes = (char *)(uintptr_t)start;
    memset(bytes, 0, head);
    memset(bytes + size - tail, 0, tail);
    if (size > head + tail && madvise(bytes + head, size - head - tail, MADV_REMOVE) != 0)
        th_dry_stop("This system cannot take back the stand-in GPU's pages (MADV_REMOVE).");
}
