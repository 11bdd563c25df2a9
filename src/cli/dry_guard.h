/* Keeps what a dry run invents away from the user's files and services. */
#ifndef TH_CLI_DRY_GUARD_H
#define TH_CLI_DRY_GUARD_H

#include <stdbool.h>

/* In the child, just before it becomes the program. False, after a message, if it must not. */
bool th_dry_guard_enter(const char *folder);
/* After the run, and before its notes are read. */
void th_dry_guard_conclude(const char *folder);

#endif
