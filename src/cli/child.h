/* Runs another program so that, to whoever started us, we behave as that program would. */
#ifndef TH_CLI_CHILD_H
#define TH_CLI_CHILD_H

#include <stdbool.h>

/* Runs argv to its end, passing signals on to it. False, with errno set, if it could not start.
 * Those signals stay blocked afterwards, so that a late one cannot replace the program's status. */
bool th_child_run(char **argv, int *wait_status);

/* Returns the program's exit status, or dies of the signal that killed it. */
int th_child_mirror_end(int wait_status);

#endif
