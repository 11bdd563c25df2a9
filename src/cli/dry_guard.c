#include "cli/dry_guard.h"

#include "cli/dry_guard_parts.h"
#include "dry_run/guard/layout.h"
#include "dry_run/guard/switches.h"
#include "dry_run/order.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

bool th_dry_path(char *path, const char *start, const char *end) {
    errno = ENAMETOOLONG;
    return snprintf(path, PATH_MAX, "%s%s", start, end) < PATH_MAX;
}

bool th_dry_make_parents(const char *path) {
    char parent[PATH_MAX];
    for (const char *end = path; (end = strchr(end + 1, '/')) != NULL;) {
        (void)snprintf(parent, sizeof parent, "%.*s", (int)(end - path), path);
        if (mkdir(parent, 0777) != 0 && access(parent, X_OK) != 0)
            return false;
    }
    return true;
}

static bool make_file(const char *folder, const char *name, off_t size) {
    char path[PATH_MAX];
    const int file = th_dry_path(path, folder, name) ? creat(path, 0600) : -1;
    /* The room is taken now, since a store to a mapped hole on a full disk is a SIGBUS. */
    const int error = file < 0 ? errno : size > 0 ? posix_fallocate(file, 0, size) : 0;
    (void)close(file);
    errno = error;
    return error == 0;
}

static bool make_store(const char *folder) {
    static const char *const parts[] = {TH_VIEW,        TH_VIEW_CHANGES,   TH_VIEW_FOLDERS,
                                        TH_VIEW_MOVES,  TH_VIEW_COPIES,    TH_VIEW_ORIGINS,
                                        TH_VIEW_HOLLOW, TH_VIEW_DOWNLOADS, TH_VIEW_SOCKETS};
    char path[PATH_MAX];
    for (size_t i = 0; i < sizeof parts / sizeof *parts; i++)
        if (!th_dry_path(path, folder, parts[i]) || mkdir(path, 0700) != 0)
            return false;
    return make_file(folder, TH_VIEW_LOCK, 0) &&
           make_file(folder, TH_VIEW_HINTS, TH_VIEW_HINTS_SIZE);
}

/* Autotuning that timed nothing must never reach a real run. Without a home it lasts one run.
 * Reports know generated code by the "torchinductor_" in its path. */
static bool choose_caches(const char *folder, char *cache) {
    const char *shared = getenv("XDG_CACHE_HOME"), *home = getenv("HOME");
    const char *card = getenv(TH_DRY_CARD_VARIABLE);
    char path[PATH_MAX], of_card[PATH_MAX];
    const bool has_home = shared != NULL && shared[0] == '/'
                              ? th_dry_path(path, shared, "/tallyheap/dry-run/")
                              : home != NULL && home[0] == '/' &&
                                    th_dry_path(path, home, "/.cache/tallyheap/dry-run/");
    if (!(has_home && th_dry_make_parents(path) && access(path, W_OK) == 0) &&
        !(th_dry_path(path, folder, "/caches/") && th_dry_make_parents(path)))
        return false;
    return realpath(path, cache) != NULL && setenv(TH_GUARD_CACHE_VARIABLE, cache, 1) == 0 &&
           th_dry_path(path, cache, "/") && th_dry_path(of_card, path, card != NULL ? card : "") &&
           th_dry_path(path, of_card, "/torchinductor_cache") &&
           setenv("TORCHINDUCTOR_CACHE_DIR", path, 1) == 0 &&
           th_dry_path(path, of_card, "/triton") && setenv("TRITON_CACHE_DIR", path, 1) == 0;
}

static bool throw_switches(void) {
    for (size_t i = 0; i < TH_GUARD_SWITCH_COUNT; i++)
        if (putenv((char *)TH_GUARD_SWITCHES[i]) != 0)
            return false;
    return setenv(TH_GUARD_FIRST_VARIABLE, "1", 1) == 0;
}

static bool refuse(const char *reason) {
    (void)fprintf(stderr, "tallyheap: cannot guard your files, so nothing is run: %s\n", reason);
    return false;
}

bool th_dry_guard_enter(const char *folder) {
    char cache[PATH_MAX];
    if (access("/proc/self/fd", R_OK) != 0)
        return refuse("/proc is not mounted");
    if (!make_store(folder) || !choose_caches(folder, cache) || !throw_switches())
        return refuse(strerror(errno));
    th_dry_raise_walls(folder, cache);
    return true;
}
