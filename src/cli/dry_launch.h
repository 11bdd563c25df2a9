/* Puts a program on the stand-in card, behind the guard. */
#ifndef TH_CLI_DRY_LAUNCH_H
#define TH_CLI_DRY_LAUNCH_H

#include "cli/dry_trial.h"

/* Once, before any trial. False, after a message, if this installation cannot do a dry run. */
bool th_dry_prepare(void);
/* In the child, just before it becomes the program. False if it must not. */
bool th_dry_enter(const th_dry_request *asked, const th_dry_trial *trial, th_dry_output output);

#endif
