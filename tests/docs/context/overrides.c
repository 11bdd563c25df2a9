#include "common.h"

tally_allocator *inner, *counter, *previous;

EXAMPLE_HELPER void run_kernel(void) {}

typedef struct vendor_stats {
    int64_t allocated, peak_allocated, reserved, peak_reserved;
    int64_t alloc_calls, free_calls, device_mallocs, device_frees, alloc_retries;
} vendor_stats;

EXAMPLE_HELPER vendor_stats vendor_read(const void *vendor) {
    return *(const vendor_stats *)vendor;
}

void run_page(void) {
    run_examples();
}
