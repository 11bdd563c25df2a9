#include "harness.h"

#include <string.h>

static const char usage[] = "the arguments are CAPACITY virtual|plain, and then one of\n"
                            "  loop LIVE SMALLEST LARGEST THREADS OPERATIONS\n"
                            "  turns STREAMS SIZE OPERATIONS\n"
                            "  replay EVENTS_FILE PASSES LAG\n"
                            "  once EVENTS_FILE PARTS LAG";

static const struct {
    const char *name;
    int arguments;
    void (*run)(char **arguments);
} modes[] = {
    {"loop", 5, run_loop},
    {"turns", 3, run_turns},
    {"replay", 3, run_replay},
    {"once", 3, run_once},
};

int main(int argc, char **argv) {
    for (size_t i = 0; i < sizeof modes / sizeof *modes; i++) {
        if (argc == 4 + modes[i].arguments && strcmp(argv[3], modes[i].name) == 0) {
            set_up_device(argv + 1);
            subject_open();
            modes[i].run(argv + 4);
            return 0;
        }
    }
    bench_die(usage);
}
