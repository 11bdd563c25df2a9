/* tallyheap's default allocator on a simulated device, with books and locking on. */
#include "subject.h"

#include <stddef.h>
#include <tallyheap/sim.h>

static tally_allocator *allocator;

static void require(tally_status status) {
    if (status != TALLY_OK)
        bench_die(tally_last_error());
}

void subject_open(void) {
    tally_device device;
    require(tally_sim_open("capacity:1024GiB", &device));
    require(tally_default_allocator(device, &allocator));
}

void *subject_alloc(uint64_t size) {
    void *block;
    require(tally_alloc(allocator, size, 0, NULL, &block));
    return block;
}

void subject_free(void *block) {
    require(tally_free(allocator, block));
}

int64_t subject_driver_allocs(void) {
    tally_stats stats = TALLY_INIT(tally_stats);
    require(tally_get_stats(allocator, &stats));
    return stats.num_driver_allocs;
}
