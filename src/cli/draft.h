/* An output file that appears whole or not at all. */
#ifndef TH_CLI_DRAFT_H
#define TH_CLI_DRAFT_H

#include "base/compiler.h"

#include <stdio.h>

/* False, with a message, if `path` is one of the NULL-ended `inputs` under any name. */
bool th_check_output(const char *path, char *const *inputs);

/* Where to write what is to become `path`, or NULL after a message. One draft is open at a time.
 * "-", a pipe and a device are written directly. */
FILE *th_draft_open(const char *path);
/* Puts the draft in place if it `is_complete` and every write succeeded. Otherwise it removes the
 * draft, and returns false after a message. */
bool th_draft_close(FILE *draft, const char *path, bool is_complete);

#endif
