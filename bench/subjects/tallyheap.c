/* tallyheap's default allocator on its CUDA backend, with books and locking on.
 * FRONT_DOOR takes the CPU's instead, as the adapters do, and COUNTED sets an override there.
 * SCOPED keeps a scope open, and TAGGED a tag set. DECLARED keeps C's own stream rule. */
#include "../harness/subject.h"

#include <stddef.h>
#include <tallyheap/allocator.h>
#include <tallyheap/scopes.h>

static tally_allocator *allocator;

static void require(tally_status status) {
    if (status == TALLY_OK)
        return;
    if (status == TALLY_ERROR_OUT_OF_MEMORY)
        bench_out_of_memory();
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

void *subject_alloc(uint64_t size, void *stream) {
    void *block;
    require(tally_default_alloc(TALLY_CPU, size, 0, stream, &block));
    return block;
}

void subject_free(void *block, uint64_t size, void *stream) {
    (void)size, (void)stream;
    require(tally_default_free(block));
}
#else
void subject_open(void) {
    require(tally_default_allocator(TALLY_DEVICE(TALLY_KIND_CUDA, 0), &allocator));
#ifndef DECLARED
    require(tally_configure(allocator, "undeclared_uses:True")); /* as the adapters do */
#endif
#if defined(SCOPED)
    static tally_scope *scope;
    require(tally_scope_open(allocator, &scope));
#elif defined(TAGGED)
    require(tally_set_thread_tag(allocator, "bench", NULL));
#endif
}

void *subject_alloc(uint64_t size, void *stream) {
    void *block;
    require(tally_alloc(allocator, size, 0, stream, &block));
    return block;
}

void subject_free(void *block, uint64_t size, void *stream) {
    (void)size, (void)stream;
    require(tally_free(allocator, block));
}
#endif
