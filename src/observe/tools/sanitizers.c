/* Host memory under AddressSanitizer and Memcheck: only the requested bytes of a live block may be
 * touched. The library itself need not be built with a sanitizer. */
#include "base/memcheck.h"
#include "observe/tools/tools.h"

__attribute__((weak)) void __asan_poison_memory_region(const volatile void *start, size_t size);
__attribute__((weak)) void __asan_unpoison_memory_region(const volatile void *start, size_t size);
__attribute__((weak)) void __lsan_register_root_region(const void *start, size_t size);
__attribute__((weak)) void __lsan_unregister_root_region(const void *start, size_t size);

static void tell_asan(void *context, const tally_event *event) {
    (void)context;
    const void *start = th_pointer_to(event->address);
    if (event->kind == TALLY_EVENT_MAP || event->kind == TALLY_EVENT_FREE) {
        __asan_poison_memory_region(start, event->size);
    } else if (event->kind == TALLY_EVENT_ALLOC) {
        __asan_unpoison_memory_region(start, event->requested);
    } else if (event->kind == TALLY_EVENT_UNMAP) {
        /* Whoever maps these addresses next would inherit the poison. */
        __asan_unpoison_memory_region(start, event->size);
    } else if (event->kind == TALLY_EVENT_RESERVE && __lsan_register_root_region != NULL) {
        /* A block may hold the only pointer to something from malloc. */
        __lsan_register_root_region(start, event->size);
    } else if (event->kind == TALLY_EVENT_UNRESERVE && __lsan_unregister_root_region != NULL) {
        __lsan_unregister_root_region(start, event->size);
    }
}

static void tell_memcheck(void *context, const tally_event *event) {
    (void)context;
    if (event->kind == TALLY_EVENT_MAP)
        (void)th_memcheck_request(TH_MEMCHECK_NO_ACCESS, event->address, event->size, 0);
    else if (event->kind == TALLY_EVENT_ALLOC)
        (void)th_memcheck_request(TH_MEMCHECK_ALLOCATED, event->address, event->requested, 0);
    else if (event->kind == TALLY_EVENT_FREE)
        (void)th_memcheck_request(TH_MEMCHECK_FREED, event->address, 0, 0);
}

bool th_sanitizers_open(th_annotation *annotation) {
    if (__asan_poison_memory_region != NULL && __asan_unpoison_memory_region != NULL)
        annotation->sink.callback = tell_asan;
    else if (th_memcheck_is_running())
        annotation->sink.callback = tell_memcheck;
    annotation->checks_bounds = annotation->pins_sizes = annotation->sink.callback != NULL;
    return annotation->checks_bounds;
}
