#include "dry_run/guard/copies.h"
#include "dry_run/guard/view.h"

#include <string.h>
#include <unistd.h>

/* Someone else made the name first. No errno value is this large. */
enum { LOOK_AGAIN = -5000 };

static long create(th_place *place, int flags, mode_t mode) {
    if (place->ends_in_slash)
        return -EISDIR;
    th_turn turn;
    TH_PASS_ON(th_take_turn(&turn));
    long result = th_look_up(place);
    if (result == 0)
        result = place->exists ? LOOK_AGAIN : th_make_way(place);
    if (result == 0)
        result = th_made(place, th_real_open(place->path, flags, mode));
    return th_end_turn(&turn, result);
}

static long open_nameless(const th_place *place, int flags, mode_t mode) {
    if (!S_ISDIR(place->facts.st_mode))
        return -ENOTDIR;
    TH_PASS_ON(th_real_access(place->path, W_OK | X_OK));
    th_path changes;
    th_turn turn;
    TH_PASS_ON(th_take_turn(&turn));
    TH_PASS_ON(th_end_turn(&turn, th_changes_of(place->path, changes)));
    return th_real_open(changes, flags, mode);
}

/* /dev/stdout leads to the file that the user chose for the program's output. */
static int output_behind(const th_place *place) {
    struct stat facts;
    if (!th_is_within(place->folder, "/proc"))
        return -1;
    for (int file = STDOUT_FILENO; file <= STDERR_FILENO; file++)
        if (th_real_fstat(file, &facts) == 0 && th_file_key(&facts) == place->key)
            return file;
    return -1;
}

/* SQLite stops writing to a file whose inode changes while it is open. */
static bool is_database(long file) {
    static const char signature[] = "SQLite format 3";
    char start[sizeof signature] = {0};
    (void)TH_KERNEL(SYS_pread64, file, start, sizeof start, 0);
    return memcmp(start, signature, sizeof start) == 0;
}

static long open_to_change(th_place *place, int flags, bool may_put_off) {
    const int output = output_behind(place);
    if (output >= 0)
        return TH_KERNEL(SYS_fcntl, output, flags & O_CLOEXEC ? F_DUPFD_CLOEXEC : F_DUPFD, 0);
    if (th_is_within(place->path, "/sys") || th_is_within(place->path, "/proc"))
        return -EACCES;
    TH_PASS_ON(th_real_access(place->path, W_OK));
    if (may_put_off && place->facts.st_size >= TH_HUGE_FILE && !(flags & (O_TRUNC | O_APPEND))) {
        const long file = th_real_open(place->path, TH_PUT_OFF | (flags & O_CLOEXEC), 0);
        if (file < 0 || !is_database(file))
            return file;
        th_real_close(file);
    }
    TH_PASS_ON(th_copy(place, flags & O_TRUNC));
    return LOOK_AGAIN;
}

static long open_found(th_place *place, int flags, mode_t mode, bool may_put_off) {
    if (place->kind == TH_GROUND)
        return place->ends_in_slash && flags & O_CREAT ? -EISDIR
                                                       : th_real_open(place->path, flags, mode);
    if (!place->exists)
        return flags & O_CREAT ? create(place, flags, mode) : -ENOENT;
    if ((flags & O_TMPFILE) == O_TMPFILE)
        return open_nameless(place, flags, mode);
    if (flags & O_CREAT && (flags & O_EXCL || S_ISDIR(place->facts.st_mode)))
        return flags & O_EXCL ? -EEXIST : -EISDIR;
    const bool changes = flags & (O_ACCMODE | O_TRUNC) && !(flags & O_DIRECTORY);
    if (changes && S_ISBLK(place->facts.st_mode))
        return -EACCES;
    if (changes && place->kind == TH_REAL && S_ISREG(place->facts.st_mode))
        return open_to_change(place, flags, may_put_off);
    /* The file may have been renamed since, and must not be made again without the turn. */
    const long file = th_real_open(place->path, flags & ~O_CREAT, 0);
    if (file < 0)
        return file == -ENOENT && flags & O_CREAT ? LOOK_AGAIN : file;
    const bool only_appends = (flags & (O_ACCMODE | O_APPEND | O_TRUNC)) == (O_WRONLY | O_APPEND);
    if (place->kind == TH_REAL || only_appends || flags & O_PATH)
        return file;
    const long filled = th_fill(place, flags & O_TRUNC ? 0 : INT64_MAX);
    if (filled < 0)
        th_real_close(file);
    return filled < 0 ? filled : file;
}

static long open_in_view(int at, const char *path, int flags, mode_t mode, bool may_put_off) {
    if (flags & O_PATH)
        flags &= O_PATH | O_CLOEXEC | O_DIRECTORY | O_NOFOLLOW;
    const bool stays = flags & O_NOFOLLOW || (flags & O_CREAT && flags & O_EXCL);
    th_place place;
    long result = LOOK_AGAIN;
    for (int tries = 0; result == LOOK_AGAIN && tries < 100; tries++) {
        TH_PASS_ON(th_find(&place, at, path, stays ? AT_SYMLINK_NOFOLLOW : 0));
        result = open_found(&place, flags, mode, may_put_off);
    }
    return result == LOOK_AGAIN ? -ENOENT : result;
}

long th_open(int at, const char *path, int flags, mode_t mode) {
    return open_in_view(at, path, flags, mode, true);
}

long th_open_at_once(int at, const char *path, int flags, mode_t mode) {
    return open_in_view(at, path, flags, mode, false);
}

bool th_is_put_off(int file) {
    const long flags = TH_KERNEL(SYS_fcntl, file, F_GETFL);
    struct stat facts;
    return flags >= 0 && (flags & (O_ACCMODE | TH_PUT_OFF)) == TH_PUT_OFF &&
           th_real_fstat(file, &facts) == 0 && facts.st_size >= TH_HUGE_FILE;
}

long th_reopen(int file, int flags) {
    char path[TH_DESCRIPTOR_PATH_SIZE];
    const long copy = th_open_at_once(AT_FDCWD, th_descriptor_path(path, file), flags, 0);
    TH_PASS_ON(copy);
    (void)TH_KERNEL(SYS_lseek, copy, TH_KERNEL(SYS_lseek, file, 0, SEEK_CUR), SEEK_SET);
    const bool closes_at_exec = TH_KERNEL(SYS_fcntl, file, F_GETFD) & FD_CLOEXEC;
    const long result = TH_KERNEL(SYS_dup3, copy, file, closes_at_exec ? O_CLOEXEC : 0);
    th_real_close(copy);
    return result;
}

bool th_catch_up(int file) {
    return th_is_put_off(file) && th_reopen(file, O_RDWR | O_CLOEXEC) >= 0;
}

long th_truncate(const char *path, off_t length) {
    th_place place;
    TH_PASS_ON(length < 0 ? -EINVAL : th_find_existing(&place, AT_FDCWD, path, 0));
    if (!S_ISREG(place.facts.st_mode))
        return S_ISDIR(place.facts.st_mode) ? -EISDIR : -EINVAL;
    TH_PASS_ON(th_real_access(place.path, W_OK));
    if (place.kind == TH_REAL)
        TH_PASS_ON(th_copy(&place, true));
    TH_PASS_ON(th_fill(&place, length));
    return TH_KERNEL(SYS_truncate, place.path, length);
}

long th_find_whole(th_place *place, int at, const char *path, int flags) {
    TH_PASS_ON(th_find_existing(place, at, path, flags));
    return th_fill(place, INT64_MAX);
}
