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

bool th_prepend_to_variable(const char *name, const char *path) {
    const char *rest = getenv(name);
    /* An empty entry would put the working directory on the path. */
    if (!rest || !*rest)
        return setenv(name, path, 1) == 0;
    char *joined = NULL;
    if (asprintf(&joined, "%s:%s", path, rest) < 0)
        return false;
    bool set = setenv(name, joined, 1) == 0;
    free(joined);
    return set;
}
