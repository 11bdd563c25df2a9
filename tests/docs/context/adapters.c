#include "common.h"

tally_device device = TALLY_DEVICE(TALLY_KIND_CUDA, 0);
tally_allocator *allocator;
void *block, *pointer;

void run_page(void) {
    tally_default_allocator(device, &allocator);
    tally_alloc(allocator, 1 << 20, 0, NULL, &block);
    run_examples();
    tally_free(allocator, block);
}
