/* libc's functions that are one system call on a path. On both architectures a variable argument
 * comes as a fixed one would, and each "64" struct is the plain one. */
#include "dry_run/guard/view.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { HERE = AT_FDCWD, LINK = AT_SYMLINK_NOFOLLOW, SELF = AT_EMPTY_PATH };
typedef const char *text;

#define AS(call, name, ...)                                                                        \
    TH_REPLACE(long, name, __VA_ARGS__) {                                                          \
        return th_libc(call);                                                                      \
    }                                                                                              \
    _Static_assert(1, "for the semicolon")
#define AS_AND_64(call, name, ...)                                                                 \
    AS(call, name, __VA_ARGS__);                                                                   \
    TH_ALSO(name, name##64)

AS_AND_64(th_open(HERE, path, flags, mode), open, text path, int flags, mode_t mode);
TH_ALSO(open, __open);
TH_ALSO(open, __open64);
AS_AND_64(th_open(at, path, flags, mode), openat, int at, text path, int flags, mode_t mode);
AS(th_open(HERE, path, flags, 0), __open_2, text path, int flags);
TH_ALSO(__open_2, __open64_2);
AS(th_open(at, path, flags, 0), __openat_2, int at, text path, int flags);
TH_ALSO(__openat_2, __openat64_2);
AS_AND_64(th_open(HERE, path, O_WRONLY | O_CREAT | O_TRUNC, mode), creat, text path, mode_t mode);
AS_AND_64(th_truncate(path, length), truncate, text path, off_t length);

AS_AND_64(th_stat(HERE, path, out, 0), stat, text path, void *out);
AS_AND_64(th_stat(HERE, path, out, LINK), lstat, text path, void *out);
AS_AND_64(th_stat(at, path, out, flags), fstatat, int at, text path, void *out, int flags);
AS(th_statx(at, path, flags, mask, out), statx, int at, text path, int flags, unsigned mask,
   void *out);
/* Programs built for glibc 2.32 or older call these. */
#define VERSION __attribute__((unused)) int version
AS_AND_64(th_stat(HERE, path, out, 0), __xstat, VERSION, text path, void *out);
AS_AND_64(th_stat(HERE, path, out, LINK), __lxstat, VERSION, text path, void *out);
AS_AND_64(th_stat(at, path, out, flags), __fxstatat, VERSION, int at, text path, void *out,
          int flags);
AS(th_mknod(HERE, path, mode, *device), __xmknod, VERSION, text path, mode_t mode, dev_t *device);
AS(th_mknod(at, path, mode, *device), __xmknodat, VERSION, int at, text path, mode_t mode,
   dev_t *device);

AS(th_access(HERE, path, mode, 0), access, text path, int mode);
TH_ALSO(access, eaccess);
TH_ALSO(access, euidaccess);
AS(th_access(at, path, mode, flags), faccessat, int at, text path, int mode, int flags);
AS(th_readlink(HERE, path, out, size), readlink, text path, char *out, size_t size);
TH_ALSO(readlink, __readlink_chk);
AS(th_readlink(at, path, out, size), readlinkat, int at, text path, char *out, size_t size);
TH_ALSO(readlinkat, __readlinkat_chk);
AS(th_ask(SYS_chdir, path, 0, 0, 0, 0), chdir, text path);
AS_AND_64(th_ask(SYS_statfs, path, 0, out, 0, 0), statfs, text path, long out);
AS(th_ask(SYS_getxattr, path, 0, b, c, d), getxattr, text path, long b, long c, long d);
AS(th_ask(SYS_lgetxattr, path, LINK, b, c, d), lgetxattr, text path, long b, long c, long d);
AS(th_ask(SYS_listxattr, path, 0, b, c, 0), listxattr, text path, long b, long c);
AS(th_ask(SYS_llistxattr, path, LINK, b, c, 0), llistxattr, text path, long b, long c);

AS(th_chmod(HERE, path, mode, 0), chmod, text path, mode_t mode);
AS(th_chmod(HERE, path, mode, LINK), lchmod, text path, mode_t mode);
AS(th_chmod(file, "", mode, SELF), fchmod, int file, mode_t mode);
AS(th_chmod(at, path, mode, flags), fchmodat, int at, text path, mode_t mode, int flags);
AS(th_chown(HERE, path, user, group, 0), chown, text path, uid_t user, gid_t group);
AS(th_chown(HERE, path, user, group, LINK), lchown, text path, uid_t user, gid_t group);
AS(th_chown(file, "", user, group, SELF), fchown, int file, uid_t user, gid_t group);
AS(th_chown(at, path, user, group, flags), fchownat, int at, text path, uid_t user, gid_t group,
   int flags);
AS(th_utimens(at, path, times, flags), utimensat, int at, text path, const void *times, int flags);
AS(th_utimens(file, NULL, times, 0), futimens, int file, const void *times);
#define AS_ITS_CALL(name)                                                                          \
    AS(th_system_call(SYS_##name, (long[]){a, b, c, d, e, 0}), name, long a, long b, long c,       \
       long d, long e)
AS_ITS_CALL(setxattr);
AS_ITS_CALL(lsetxattr);
AS_ITS_CALL(fsetxattr);
AS_ITS_CALL(removexattr);
AS_ITS_CALL(lremovexattr);
AS_ITS_CALL(fremovexattr);

AS_ITS_CALL(mkdirat);
AS_ITS_CALL(mknodat);
AS_ITS_CALL(symlinkat);
AS_ITS_CALL(linkat);
AS_ITS_CALL(unlinkat);
AS_ITS_CALL(renameat);
AS_ITS_CALL(renameat2);
AS(th_mkdir(HERE, path, mode), mkdir, text path, mode_t mode);
AS(th_mknod(HERE, path, mode, device), mknod, text path, mode_t mode, dev_t device);
AS(th_mknod(HERE, path, mode | S_IFIFO, 0), mkfifo, text path, mode_t mode);
AS(th_mknod(at, path, mode | S_IFIFO, 0), mkfifoat, int at, text path, mode_t mode);
AS(th_symlink(target, HERE, path), symlink, text target, text path);
AS(th_link(HERE, from, HERE, to, 0), link, text from, text to);
AS(th_unlink(HERE, path, 0), unlink, text path);
AS(th_unlink(HERE, path, AT_REMOVEDIR), rmdir, text path);
AS(th_rename(HERE, from, HERE, to, 0), rename, text from, text to);

TH_REPLACE(long, remove, text path) {
    const long result = th_unlink(HERE, path, 0);
    return th_libc(result == -EISDIR ? th_unlink(HERE, path, AT_REMOVEDIR) : result);
}

TH_REPLACE(int, statvfs, text path, void *out) {
    TH_NEXT(statvfs);
    th_place place;
    return th_libc(th_find_existing(&place, HERE, path, 0)) < 0 ? -1 : next(place.path, out);
}
TH_ALSO(statvfs, statvfs64);

TH_REPLACE(long, pathconf, text path, int name) {
    TH_NEXT(pathconf);
    th_place place;
    return th_libc(th_find_existing(&place, HERE, path, 0)) < 0 ? -1 : next(place.path, name);
}

TH_REPLACE(long, inotify_add_watch, int watcher, text path, uint32_t events) {
    th_place place;
    const long found = th_find_existing(&place, HERE, path, 0);
    return th_libc(found < 0 ? found
                             : TH_KERNEL(SYS_inotify_add_watch, watcher, place.path, events));
}

TH_REPLACE(char *, realpath, text path, char *out) {
    th_path seen;
    if (th_libc(path == NULL ? -EINVAL : th_realpath(path, seen)) < 0)
        return NULL;
    return out != NULL ? memcpy(out, seen, strlen(seen) + 1) : strdup(seen);
}
TH_ALSO(realpath, __realpath_chk);

TH_REPLACE(char *, canonicalize_file_name, text path) {
    return th_libc_realpath(path, NULL);
}

TH_REPLACE(char *, getcwd, char *out, size_t size) {
    if (out == NULL && size == 0)
        size = PATH_MAX;
    char *seen = out != NULL ? out : malloc(size);
    if (seen == NULL || th_libc(size == 0 ? -EINVAL : th_getcwd(seen, size)) >= 0)
        return seen;
    if (out == NULL)
        free(seen);
    return NULL;
}
TH_ALSO(getcwd, __getcwd_chk);

TH_REPLACE(char *, get_current_dir_name, void) {
    return th_libc_getcwd(NULL, 0);
}
