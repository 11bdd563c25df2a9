/* What the files behind dry_guard.h share. */
#ifndef TH_CLI_DRY_GUARD_PARTS_H
#define TH_CLI_DRY_GUARD_PARTS_H

#include <stdbool.h>

/* Joins two texts in PATH_MAX bytes. False if they do not fit. */
bool th_dry_path(char *path, const char *start, const char *end);
/* Makes each folder that has a slash after it in this absolute path. */
bool th_dry_make_parents(const char *path);

/* Has the kernel stop the changes that get past the guard's library, and notes it if it cannot.
 * From here to exec, this process may change no file. */
void th_dry_raise_walls(const char *folder, const char *cache);

#endif
