/* `gpu-check [PART]` runs one part on cuda:0, or all of them, and `npu-check` on ascend:0. They
 * exit with 2 if they cannot start. */
#include "parts.h"
#include "work.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const struct {
    const char *name;
    int (*run)(void);
} parts[] = {
#ifdef CHECK_ASCEND
    {"streams", check_kernels},
#else
    {"kernels", check_kernels},
    {"dependent-launch", check_dependent_launch},
#endif
    {"warm-speed", time_warm_operations},
    {"driver-calls", time_driver_calls}};

void must_succeed(tally_status status, const char *call) {
    if (status != TALLY_OK)
        exit(conclude(call, tally_last_error()));
}

int conclude(const char *check, const char *trouble) {
    if (trouble == NULL)
        printf("passed   %s\n", check);
    else
        printf("failed   %s: %s\n", check, trouble);
    return trouble != NULL;
}

tally_backend card_backend(void) {
    tally_backend table = TALLY_INIT(tally_backend);
    MUST(tally_device_get_backend(CARD, &table));
    return table;
}

int main(int argc, char **argv) {
    char text[512];
    setvbuf(stdout, NULL, _IOLBF, 0);
    unsetenv("TALLYHEAP_CONF");
    if (!work_start(text, sizeof text)) {
        printf("skipped  the device's runtime cannot start: %s\n", text);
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
        fprintf(stderr, "%s: no part is named '%s'\n", argv[0], argv[1]);
        return 2;
    }
    return failed > 0;
}
