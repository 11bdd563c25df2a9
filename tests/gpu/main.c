/* Checks the allocator with kernels on cuda:0, and times it. Exits with 2 if there is no GPU. */
#include "scenarios.h"
#include "work.h"

#include <stdio.h>
#include <stdlib.h>

void must_succeed(tally_status status, const char *call) {
    if (status != TALLY_OK) {
        printf("failed   %s: %s\n", call, tally_last_error());
        exit(1);
    }
}

int main(void) {
    char text[512];
    setvbuf(stdout, NULL, _IOLBF, 0);
    unsetenv("TALLYHEAP_CONF");
    if (!work_start(text, sizeof text)) {
        printf("No NVIDIA GPU can be used here, so nothing was checked.\nCUDA says: %s\n", text);
        return 2;
    }
    printf("Kernels over pooled memory on %s\n", text);
    tally_device device = 0;
    MUST(tally_device_find("cuda:0", &device));
    const int failed = run_scenarios(device);
    print_timing(device);
    return failed > 0;
}
