/* Reads and changes what is known about a file, its bytes apart. */
#include "dry_run/guard/copies.h"
#include "dry_run/guard/view.h"

#include <string.h>
#include <unistd.h>

enum { FINDING = AT_SYMLINK_NOFOLLOW | AT_EMPTY_PATH };

static bool means_descriptor(const char *path, int flags) {
    return flags & AT_EMPTY_PATH && (path == NULL || path[0] == '\0');
}

/* A real folder keeps its inode, but takes its mode and times from its changes. Python's imports
 * notice a new module by the folder's time. */
static bool has_changes(const th_place *place, char *changes, struct stat *facts) {
    if (place->kind != TH_REAL || !S_ISDIR(place->facts.st_mode))
        return false;
    const uint64_t key = th_folder_key(place->path);
    return th_may_be_kept(key) &&
           th_real_lstat(th_kept_at(changes, TH_VIEW_CHANGES, key), facts) == 0;
}

long th_stat(int at, const char *path, struct stat *facts, int flags) {
    if (means_descriptor(path, flags))
        return TH_KERNEL(SYS_newfstatat, at, path, facts, flags);
    th_place place;
    TH_PASS_ON(th_find_existing(&place, at, path, flags & FINDING));
    *facts = place.facts;
    struct stat changed;
    if (has_changes(&place, place.folder, &changed)) {
        facts->st_mode = changed.st_mode;
        facts->st_atim = changed.st_atim;
        facts->st_mtim = changed.st_mtim;
        facts->st_ctim = changed.st_ctim;
        facts->st_nlink = 1; /* which tells find that the subfolders were not counted */
    }
    return 0;
}

static struct statx_timestamp stamp_of(struct timespec time) {
    return (struct statx_timestamp){.tv_sec = time.tv_sec, .tv_nsec = (uint32_t)time.tv_nsec};
}

/* Only a link in /proc can be left to follow. */
static int following(const th_place *place) {
    return S_ISLNK(place->facts.st_mode) ? AT_SYMLINK_NOFOLLOW : 0;
}

long th_statx(int at, const char *path, int flags, unsigned mask, struct statx *facts) {
    if (path == NULL || means_descriptor(path, flags))
        return TH_KERNEL(SYS_statx, at, path, flags, mask, facts);
    th_place place;
    TH_PASS_ON(th_find_existing(&place, at, path, flags & FINDING));
    TH_PASS_ON(TH_KERNEL(SYS_statx, AT_FDCWD, place.path, flags | following(&place), mask, facts));
    struct stat changed;
    if (has_changes(&place, place.folder, &changed)) {
        facts->stx_mode = (uint16_t)changed.st_mode;
        facts->stx_atime = stamp_of(changed.st_atim);
        facts->stx_mtime = stamp_of(changed.st_mtim);
        facts->stx_ctime = stamp_of(changed.st_ctim);
        facts->stx_nlink = 1;
    }
    return 0;
}

long th_access(int at, const char *path, int mode, int flags) {
    th_place place;
    TH_PASS_ON(th_find_existing(&place, at, path, flags & FINDING));
    if (S_ISLNK(place.facts.st_mode))
        return 0;
    const bool is_changed = has_changes(&place, place.folder, &(struct stat){0});
    return th_real_access(is_changed ? place.folder : place.path, mode);
}

long th_readlink(int at, const char *path, char *target, size_t size) {
    th_place place;
    TH_PASS_ON(th_find_existing(&place, at, path, at == AT_FDCWD ? AT_SYMLINK_NOFOLLOW : FINDING));
    if (!S_ISLNK(place.facts.st_mode) || size == 0)
        return -EINVAL;
    th_path found;
    TH_PASS_ON(th_read_link(place.path, found));
    if (th_is_within(place.path, "/proc") && found[0] == '/')
        TH_PASS_ON(th_seen_as(found));
    const size_t length = strnlen(found, size);
    memcpy(target, found, length);
    return (long)length;
}

long th_realpath(const char *path, char *seen) {
    th_place place;
    TH_PASS_ON(th_find_existing(&place, AT_FDCWD, path, 0));
    if (S_ISDIR(place.facts.st_mode) || th_is_within(place.folder, "/proc")) {
        memcpy(seen, place.path, strlen(place.path) + 1);
        return th_seen_as(seen);
    }
    TH_PASS_ON(th_seen_as(place.folder));
    return th_join(seen, place.folder, place.name);
}

long th_getcwd(char *seen, size_t size) {
    th_path folder;
    TH_PASS_ON(th_working_folder(folder));
    TH_PASS_ON(th_seen_as(folder));
    const size_t needed = strlen(folder) + 1;
    if (needed > size)
        return -ERANGE;
    memcpy(seen, folder, needed);
    return (long)needed;
}

long th_ask(long number, const char *path, int flags, long b, long c, long d) {
    th_place place;
    TH_PASS_ON(th_find_existing(&place, AT_FDCWD, path, flags));
    const bool is_changed = number != SYS_chdir && number != SYS_statfs &&
                            has_changes(&place, place.folder, &(struct stat){0});
    return TH_KERNEL(number, is_changed ? place.folder : place.path, b, c, d);
}

/* Makes `place->path` something whose facts may change. Returns 1 for a real device, pipe or
 * socket, which is left as it is. */
static long find_changeable(th_place *place, int at, const char *path, int flags) {
    TH_PASS_ON(th_find_existing(place, at, path, flags & FINDING));
    if (place->kind != TH_REAL)
        return 0;
    const uid_t user = geteuid();
    if (user != 0 && user != place->facts.st_uid && th_real_access(place->path, W_OK) < 0)
        return -EPERM;
    if (S_ISREG(place->facts.st_mode) || S_ISLNK(place->facts.st_mode))
        return th_copy(place, false);
    if (!S_ISDIR(place->facts.st_mode))
        return 1;
    th_turn turn;
    TH_PASS_ON(th_take_turn(&turn));
    memcpy(place->folder, place->path, strlen(place->path) + 1);
    return th_end_turn(&turn, th_changes_of(place->folder, place->path));
}

long th_chmod(int at, const char *path, mode_t mode, int flags) {
    th_place place;
    const long found = find_changeable(&place, at, path, flags);
    if (found != 0)
        return found < 0 ? found : 0;
    return following(&place) ? -EOPNOTSUPP : TH_KERNEL(SYS_fchmodat, AT_FDCWD, place.path, mode);
}

long th_chown(int at, const char *path, uid_t owner, gid_t group, int flags) {
    th_place place;
    const long found = find_changeable(&place, at, path, flags);
    if (found != 0)
        return found < 0 ? found : 0;
    return TH_KERNEL(SYS_fchownat, AT_FDCWD, place.path, owner, group, following(&place));
}

long th_utimens(int at, const char *path, const struct timespec *times, int flags) {
    th_place place;
    const long found = path != NULL ? find_changeable(&place, at, path, flags)
                                    : find_changeable(&place, at, "", AT_EMPTY_PATH);
    if (found != 0)
        return found < 0 ? found : 0;
    return TH_KERNEL(SYS_utimensat, AT_FDCWD, place.path, times, following(&place));
}

long th_change_attribute(long number, int at, const char *path, int flags, const long rest[4]) {
    th_place place;
    const long found = find_changeable(&place, at, path, flags);
    if (found != 0)
        return found < 0 ? found : 0;
    if (!following(&place))
        number = number == SYS_lsetxattr ? SYS_setxattr : SYS_removexattr;
    return TH_KERNEL(number, place.path, rest[0], rest[1], rest[2], rest[3]);
}
