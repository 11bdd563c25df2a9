#include "common.h"

#include <tallyheap/sim.h>

tally_device device;
tally_allocator *heap;
tally_stream stream = &stream;
uint64_t bytes = 1 << 20;
void *scratch;
int32_t kernel = TALLY_SIM_WRITE;

EXAMPLE_HELPER void launch(int32_t access, tally_stream queue, const void *target) {
    tally_sim_launch(device, queue, access, target, bytes);
}

void run_page(void) {
    tally_sim_open(NULL, &device);
    tally_default_allocator(device, &heap);
    run_examples();
    tally_verify(heap);
}
