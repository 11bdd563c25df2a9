#include "common.h"

tally_allocator *heap;

void run_page(void) {
    tally_default_allocator(TALLY_CPU, &heap);
    run_examples();
}
