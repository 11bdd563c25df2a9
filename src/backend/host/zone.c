#include "backend/host/zone.h"

#include "backend/host/bounds.h"

#include <errno.h>
#include <pthread.h>
#include <stdatomic.h>
#include <sys/mman.h>

/* Kernels before 4.17 ignore it, and take the address as a hint. */
#ifndef MAP_FIXED_NOREPLACE
#define MAP_FIXED_NOREPLACE 0x100000
#endif

#define SMALLEST_SLOT (64 * TH_GIB)
#define LARGEST_SLOT (1024 * TH_GIB)
enum { FEWEST_SLOTS = 4, MOST_SLOTS = 512, ANONYMOUS = MAP_PRIVATE | MAP_ANONYMOUS };
enum { VACANT, CLAIMED, SPOILED };

static struct {
    uint64_t start, slot_size, slot_count;
    _Atomic uint8_t slots[MOST_SLOTS];
    _Atomic uint64_t collisions;
} zone;

/* Where the kernel would put a page that is wanted at `hint`, or 0. */
static uint64_t probe(uint64_t hint) {
    void *page = mmap(th_pointer_to(hint), 1, PROT_NONE, ANONYMOUS, -1, 0);
    if (page == MAP_FAILED)
        return 0;
    (void)munmap(page, 1);
    return th_address_of(page);
}

/* The kernel fills addresses from a base downwards, or upwards in its legacy layout. The second
 * quarter below that base is the last that it reaches, and far above a program's break. */
static void lay_out(void) {
    const uint64_t quarter = th_round_down(probe(0) / 4, TH_GIB);
    zone.slot_size = SMALLEST_SLOT;
    while (zone.slot_size < th_min(2 * th_host_machine_bytes(), LARGEST_SLOT))
        zone.slot_size *= 2;
    const uint64_t count = th_min(quarter / zone.slot_size, MOST_SLOTS);
    const uint64_t last_page = 2 * quarter - TH_MIB;
    if (count >= FEWEST_SLOTS && probe(last_page) == last_page) {
        zone.start = quarter;
        zone.slot_count = count;
    }
}

bool th_zone_exists(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    (void)pthread_once(&once, lay_out);
    return zone.slot_count > 0;
}

bool th_zone_holds(uint64_t address) {
    return th_zone_exists() && address - zone.start < zone.slot_count * zone.slot_size;
}

static _Atomic uint8_t *slot_of(uint64_t address) {
    return &zone.slots[(address - zone.start) / zone.slot_size];
}

static bool change(uint64_t address, uint8_t from, uint8_t to) {
    return atomic_compare_exchange_strong(slot_of(address), &from, to);
}

uint64_t th_zone_claim(uint64_t size) {
    const uint64_t count = th_zone_exists() && size <= zone.slot_size ? zone.slot_count : 0;
    for (uint64_t i = 0; i < count; i++) {
        const uint64_t address = zone.start + i * zone.slot_size;
        if (change(address, VACANT, CLAIMED)) {
            /* A second copy of the library in this process has the same zone. */
            const uint64_t placed = probe(address);
            if (placed == address || placed == 0)
                return address;
            th_zone_release(address);
        }
    }
    return 0;
}

void th_zone_release(uint64_t address) {
    (void)change(address, CLAIMED, VACANT);
}

int th_zone_map(uint64_t address, uint64_t size) {
    void *wanted = th_pointer_to(address);
    void *start = mmap(wanted, size, PROT_NONE, ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0);
    if (start == wanted)
        return 0;
    if (start != MAP_FAILED)
        (void)munmap(start, size);
    else if (errno != EEXIST)
        return errno;
    atomic_store(slot_of(address), SPOILED);
    atomic_fetch_add(&zone.collisions, 1);
    return EEXIST;
}

uint64_t th_zone_collisions(void) {
    return atomic_load(&zone.collisions);
}
