/* `gpu-check [PART]` runs one part on cuda:0, or all of them. Exits with 2 if it cannot start. */
#include "parts.h"
#include "work.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const struct {
    const char *name;
    int (*run)(void);
} parts[] = {{"kernels", check_kernels},
             {"dependent-launch", check_dependent_launch},
             {"warm-speed", time_warm_operations},
             {"driver-calls", time_driver_calls}};

void must_succeed(tally_status status, const char *call) {
    if (status != TALLY_OK) {
        exit(conclude(call, tally_last_error()));
    }
}

int conclude(const char *check, const char *trouble) {
    if (trouble == NULL) {
        printf("passed   %s\n", check);
    } else {
        printf("failed   %s: %s\n", check, trouble);
    }
    return trouble != NULL;
}

int main(int argc, char **argv) {
    char text[512];
    setvbuf(stdout, NULL, _IOLBF, 0);
    unsetenv("TALLYHEAP_CONF");
    if (!work_start(text, sizeof text)) {
        printf("skipped  CUDA's runtime cannot start: %s\n", text);
        return 2;
    }
    printf("On %s\n", text);
    int ran = 0, failed = 0;
    for (size_t i = 0; i < COUNT_OF(parts); i++) {
        if (argc < 2 || strcmp(argv[1], parts[i].name) == 0) {
            failed += parts[i].run();
            ran++;
        }
    }
    if (ran == 0) {
        fprintf(stderr, "gpu-check: no part is named '%s'\n", argv[1]);
        return 2;
    }
    return failed > 0;
}
