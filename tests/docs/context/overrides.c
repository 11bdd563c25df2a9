#include "common.h"

tally_device device = TALLY_CPU;
void *context;

EXAMPLE_HELPER void run_kernel(void) {}

EXAMPLE_HELPER int64_t vendor_bytes_in_use(void *vendor) {
    (void)vendor;
    return 1 << 20;
}

EXAMPLE_HELPER int64_t vendor_bytes_reserved(void *vendor) {
    return 2 * vendor_bytes_in_use(vendor);
}

void run_page(void) {
    run_examples();
}
