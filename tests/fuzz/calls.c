/* One byte for the device, then the steps of a program. */
#include "faults/host_faults.h"
#include "faults/program.h"
#include "fuzz.h"

#include <stdio.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static const char *const memories[] = {"aliasing:True", "aliasing:False",
                                           "virtual_memory:False", "max_reservation:64MiB"};
    if (size == 0)
        return 0;
    char options[128];
    snprintf(options, sizeof options, "%s,capacity:%dMiB,lag:%d", memories[data[0] % 4],
             48 + 16 * (data[0] / 4 % 2), 1024 >> data[0] / 8 % 11);
    (void)run_program(options, (driver_fault){0}, (const step *)(data + 1),
                      (size - 1) / sizeof(step));
    assert_at_most((int64_t)host_live_count(), MOST_LASTING_ALLOCATIONS);
    return 0;
}
