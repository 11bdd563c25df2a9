/* An output file that appears whole or not at all. */
#ifndef TH_CLI_ATOMIC_FILE_H
#define TH_CLI_ATOMIC_FILE_H

#include "base/compiler.h"

#include <stdio.h>

/* False, with a message, if `path` is one of the NULL-ended `inputs` under any name. */
bool th_check_output(const char *path, char *const *inputs);

/* Opens a temporary file beside `path`, or returns NULL after a message. One is open at a time.
 * "-", a pipe and a device are written directly. */
FILE *th_atomic_file_open(const char *path);
/* Renames it to `path` if it `is_complete` and every write succeeded. Otherwise it removes the
 * file, and returns false after a message. */
bool th_atomic_file_close(FILE *file, const char *path, bool is_complete);

#endif
