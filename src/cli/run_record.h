/* The part of `tallyheap run` that has the program record itself. */
#ifndef TH_CLI_RUN_RECORD_H
#define TH_CLI_RUN_RECORD_H

#include "base/compiler.h"

#include <time.h>

typedef struct th_run_record {
    const char *path; /* NULL if nothing is to be recorded */
    const char *stacks;
    uint64_t last;
    bool observes;
    struct timespec began; /* by the clock of the file system */
} th_run_record;

/* Empties the file and sets the environment. False after a message. */
bool th_run_record_prepare(th_run_record *record);
/* Says where the traces are, once the program has ended. */
void th_run_record_conclude(const th_run_record *record);

#endif
