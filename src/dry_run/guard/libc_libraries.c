/* Loads libraries from the view. */
#include "dry_run/guard/view.h"

#include <string.h>

/* The loader searches for a bare name and expands $ORIGIN itself. */
__attribute__((noinline)) static const char *library_path(const char *path) {
    static _Thread_local th_path stored;
    th_place place;
    struct stat facts = {0};
    if (path == NULL || strchr(path, '/') == NULL || th_find_whole(&place, AT_FDCWD, path, 0) < 0 ||
        (TH_KERNEL(SYS_newfstatat, AT_FDCWD, path, &facts, 0) == 0 &&
         th_file_key(&facts) == th_file_key(&place.facts)))
        return path;
    return memcpy(stored, place.path, strlen(place.path) + 1);
}

/* This must end in a tail call: the loader takes the run path from its caller's address. */
TH_REPLACE(void *, dlopen, const char *path, int flags) {
    TH_NEXT(dlopen);
    return next(library_path(path), flags);
}
