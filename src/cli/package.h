/* The Python package that came with this program. */
#ifndef TH_CLI_PACKAGE_H
#define TH_CLI_PACKAGE_H

#include <limits.h>
#include <stdbool.h>

/* The package's _boot folder, as it lies from this program in a wheel or in a build folder. */
bool th_find_boot_folder(char folder[PATH_MAX]);
/* Puts a path first in a list such as PYTHONPATH. */
bool th_prepend_to_variable(const char *name, const char *path);

#endif
