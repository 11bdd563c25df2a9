#include "cli/package.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static bool resolve_under(const char *folder, const char *name, char resolved[PATH_MAX]) {
    char path[PATH_MAX];
    return snprintf(path, sizeof path, "%s/%s", folder, name) < PATH_MAX &&
           realpath(path, resolved);
}

bool th_find_boot_folder(char folder[PATH_MAX]) {
    char program[PATH_MAX];
    char *name = realpath("/proc/self/exe", program) ? strrchr(program, '/') : NULL;
    if (!name)
        return false;
    *name = '\0';
    return resolve_under(program, "../_boot", folder) ||
           resolve_under(program, "../python/tallyheap/_boot", folder);
}
