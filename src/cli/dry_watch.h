/* Decides, while the program runs, whether it must be ended. */
#ifndef TH_CLI_DRY_WATCH_H
#define TH_CLI_DRY_WATCH_H

#include "cli/dry_trial.h"

#include <time.h>

#define TH_DRY_ON_HOST_MEMORY                                                                      \
    "The card's memory takes none, but tensors on the CPU, data and the loader's workers do: "     \
    "build the model on the device, load weights in their file's type, or use fewer workers"

/* False, with the reason, if the host runs short or the program holds more than `limit`, unless
 * that is 0. The kernel would kill without a word, and perhaps another program. */
bool th_dry_has_host_memory(uint64_t limit, th_message *reason);

enum { TH_DRY_PATIENCE_SECONDS = 10 };

/* It starts as zeros. */
typedef struct th_dry_rest {
    time_t checked, since;
    uint64_t ticks;
} th_dry_rest;

/* Whether the dry run has cut a process short, and the others have then been idle for that long.
 * They wait for its result, or on a pipe that its workers hold open, and would for ever. */
bool th_dry_waits_in_vain(th_dry_rest *rest, const char *folder);

#endif
