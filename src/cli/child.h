/* Runs another program so that, to whoever started us, we behave as that program would. */
#ifndef TH_CLI_CHILD_H
#define TH_CLI_CHILD_H

#include <stdbool.h>

/* Each function gets `context`. */
typedef struct th_child_hooks {
    void *context;
    /* In the child, before the exec. False, with errno set, keeps the program from starting. */
    bool (*enter)(void *context);
    /* Some twenty times a second while it runs. False kills it. */
    bool (*watch)(void *context);
} th_child_hooks;

/* Runs argv to its end, passing signals on to it. False, with errno set, if it could not start.
 * Those signals stay blocked afterwards, so that a late one cannot replace the program's status.
 * `hooks` may be NULL. */
bool th_child_run(char **argv, const th_child_hooks *hooks, int *wait_status);

/* The signal by which someone has asked us to end, since the first program started, or 0. */
int th_child_interruption(void);

/* Returns the program's exit status, or dies of the signal that killed it. */
int th_child_mirror_end(int wait_status);

#endif
