/* tallyheap's default allocator on a simulated device, with books and locking on.
 * FRONT_DOOR takes the CPU's instead, as the adapters do, and COUNTED sets an override there.
 * SCOPED keeps a scope open, TAGGED a tag set, and SEGMENTS does without virtual memory. */
#include "subject.h"

#include <stddef.h>
#include <tallyheap/allocator.h>
#include <tallyheap/scopes.h>
#include <tallyheap/sim.h>

static tally_allocator *allocator;

static void require(tally_status status) {
    if (status != TALLY_OK)
        bench_die(tally_last_error());
}

#ifdef FRONT_DOOR
void subject_open(void) {
    require(tally_default_allocator(TALLY_CPU, &allocator));
#ifdef COUNTED
    require(tally_counting_create(allocator, &allocator));
    require(tally_set_device_override(TALLY_CPU, allocator, NULL));
#endif
}

void *subject_alloc(uint64_t size) {
    void *block;
    require(tally_default_alloc(TALLY_CPU, size, 0, NULL, &block));
    return block;
}

void subject_free(void *block) {
    require(tally_default_free(block));
}
#else
void subject_open(void) {
    tally_device device;
    require(tally_sim_open("capacity:1024GiB", &device));
    require(tally_default_allocator(device, &allocator));
#if defined(SCOPED)
    static tally_scope *scope;
    require(tally_scope_open(allocator, &scope));
#elif defined(TAGGED)
    require(tally_set_thread_tag(allocator, "bench", NULL));
#elif defined(SEGMENTS)
    require(tally_configure(allocator, "virtual_memory:False"));
#endif
}

void *subject_alloc(uint64_t size) {
    void *block;
    require(tally_alloc(allocator, size, 0, NULL, &block));
    return block;
}

void subject_free(void *block) {
    require(tally_free(allocator, block));
}
#endif

int64_t subject_driver_allocs(void) {
    tally_stats stats = TALLY_INIT(tally_stats);
    require(tally_get_stats(allocator, &stats));
    return stats.num_driver_allocs;
}
