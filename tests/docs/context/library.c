#include "common.h"

uint64_t size = 1 << 20;
tally_stream stream;

void run_page(void) {
    run_examples();
}
