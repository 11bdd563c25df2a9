/* Usage: holder NAME [cpu SIZE | sim OPTIONS SIZE | external NAME SIZE | id NUMBER]...
 * Holds that memory, says so, and waits for the end of its input. */
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <tallyheap/sim.h>
#include <tallyheap/totals.h>

static void check(tally_status status) {
    if (status != TALLY_OK) {
        fprintf(stderr, "%s\n", tally_last_error());
        exit(1);
    }
}

int main(int argc, char **argv) {
    tally_device device = TALLY_CPU;
    prctl(PR_SET_NAME, argv[1]);
    for (int at = 2; at < argc;) {
        const char *verb = argv[at++];
        const bool has_text = strcmp(verb, "sim") == 0 || strcmp(verb, "external") == 0;
        const char *text = has_text ? argv[at++] : NULL;
        const uint64_t number = strtoull(argv[at++], NULL, 10);
        void *block = NULL;
        if (strcmp(verb, "sim") == 0)
            check(tally_sim_open(text, &device));
        if (strcmp(verb, "id") == 0)
            check(tally_set_worker_id((int64_t)number));
        else if (strcmp(verb, "external") == 0)
            check(tally_declare_external(device, text, number));
        else
            check(tally_default_alloc(device, number, 0, NULL, &block));
    }
    puts("ready");
    fflush(stdout);
    getchar();
    return 0;
}
