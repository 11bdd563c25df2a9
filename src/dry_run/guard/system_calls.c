/* System calls by number: those made with syscall(), and those that traps.c takes. */
#include "dry_run/guard/view.h"

#include <sys/time.h>
#include <unistd.h>
#include <utime.h>

enum { HERE = AT_FDCWD, LINK = AT_SYMLINK_NOFOLLOW, SELF = AT_EMPTY_PATH };

#define INT(i) ((int)arguments[i])
#define MODE(i) ((mode_t)arguments[i])
#define AT(i) ((void *)arguments[i])

static long set_old_times(int at, const char *path, const struct timeval *old, int flags) {
    struct timespec times[2];
    for (int i = 0; old != NULL && i < 2; i++)
        times[i] = (struct timespec){old[i].tv_sec, old[i].tv_usec * 1000};
    return th_utimens(at, path, old != NULL ? times : NULL, flags);
}

static long set_oldest_times(const char *path, const struct utimbuf *old) {
    return th_utimens(HERE, path,
                      old != NULL ? (struct timespec[]){{old->actime, 0}, {old->modtime, 0}} : NULL,
                      0);
}

long th_system_call(long number, const long arguments[6]) {
    switch (number) {
#ifdef SYS_open
    case SYS_open:
        return th_open_at_once(HERE, AT(0), INT(1), MODE(2));
    case SYS_creat:
        return th_open(HERE, AT(0), O_WRONLY | O_CREAT | O_TRUNC, MODE(1));
    case SYS_stat:
    case SYS_lstat:
        return th_stat(HERE, AT(0), AT(1), number == SYS_lstat ? LINK : 0);
    case SYS_access:
        return th_access(HERE, AT(0), INT(1), 0);
    case SYS_readlink:
        return th_readlink(HERE, AT(0), AT(1), (size_t)arguments[2]);
    case SYS_mkdir:
        return th_mkdir(HERE, AT(0), MODE(1));
    case SYS_mknod:
        return th_mknod(HERE, AT(0), MODE(1), (dev_t)arguments[2]);
    case SYS_symlink:
        return th_symlink(AT(0), HERE, AT(1));
    case SYS_link:
        return th_link(HERE, AT(0), HERE, AT(1), 0);
    case SYS_unlink:
    case SYS_rmdir:
        return th_unlink(HERE, AT(0), number == SYS_rmdir ? AT_REMOVEDIR : 0);
    case SYS_rename:
        return th_rename(HERE, AT(0), HERE, AT(1), 0);
    case SYS_chmod:
        return th_chmod(HERE, AT(0), MODE(1), 0);
    case SYS_chown:
    case SYS_lchown:
        return th_chown(HERE, AT(0), MODE(1), MODE(2), number == SYS_lchown ? LINK : 0);
    case SYS_utime:
        return set_oldest_times(AT(0), AT(1));
    case SYS_utimes:
        return set_old_times(HERE, AT(0), AT(1), 0);
    case SYS_futimesat:
        return set_old_times(INT(0), AT(1), AT(2), 0);
#endif
    case SYS_openat:
        return th_open_at_once(INT(0), AT(1), INT(2), MODE(3));
    case SYS_newfstatat:
        return th_stat(INT(0), AT(1), AT(2), INT(3));
    case SYS_statx:
        return th_statx(INT(0), AT(1), INT(2), MODE(3), AT(4));
    case SYS_faccessat:
        return th_access(INT(0), AT(1), INT(2), 0);
    case SYS_readlinkat:
        return th_readlink(INT(0), AT(1), AT(2), (size_t)arguments[3]);
    case SYS_getcwd:
        return th_getcwd(AT(0), (size_t)arguments[1]);
    case SYS_chdir:
        return th_ask(number, AT(0), 0, 0, 0, 0);
    case SYS_truncate:
        return th_truncate(AT(0), arguments[1]);
    case SYS_mkdirat:
        return th_mkdir(INT(0), AT(1), MODE(2));
    case SYS_mknodat:
        return th_mknod(INT(0), AT(1), MODE(2), (dev_t)arguments[3]);
    case SYS_symlinkat:
        return th_symlink(AT(0), INT(1), AT(2));
    case SYS_linkat:
        return th_link(INT(0), AT(1), INT(2), AT(3), INT(4));
    case SYS_unlinkat:
        return th_unlink(INT(0), AT(1), INT(2));
    case SYS_renameat:
    case SYS_renameat2:
        return th_rename(INT(0), AT(1), INT(2), AT(3), number == SYS_renameat2 ? MODE(4) : 0);
    case SYS_fchmod:
        return th_chmod(INT(0), "", MODE(1), SELF);
    case SYS_fchmodat:
        return th_chmod(INT(0), AT(1), MODE(2), 0);
    case SYS_fchown:
        return th_chown(INT(0), "", MODE(1), MODE(2), SELF);
    case SYS_fchownat:
        return th_chown(INT(0), AT(1), MODE(2), MODE(3), INT(4));
    case SYS_utimensat:
        return th_utimens(INT(0), AT(1), AT(2), INT(3));
    case SYS_setxattr:
    case SYS_lsetxattr:
        return th_change_attribute(SYS_lsetxattr, HERE, AT(0), number == SYS_setxattr ? 0 : LINK,
                                   arguments + 1);
    case SYS_removexattr:
    case SYS_lremovexattr:
        return th_change_attribute(SYS_lremovexattr, HERE, AT(0),
                                   number == SYS_removexattr ? 0 : LINK, arguments + 1);
    case SYS_fsetxattr:
        return th_change_attribute(SYS_lsetxattr, INT(0), "", SELF, arguments + 1);
    case SYS_fremovexattr:
        return th_change_attribute(SYS_lremovexattr, INT(0), "", SELF, arguments + 1);
    default:
        return th_kernel6(number, arguments[0], arguments[1], arguments[2], arguments[3],
                          arguments[4], arguments[5]);
    }
}

TH_REPLACE(long, syscall, long number, long a, long b, long c, long d, long e, long f) {
    return th_libc(th_system_call(number, (long[]){a, b, c, d, e, f}));
}

TH_REPLACE(int, utime, const char *path, const struct utimbuf *times) {
    return (int)th_libc(set_oldest_times(path, times));
}

TH_REPLACE(int, futimesat, int at, const char *path, const struct timeval *times) {
    return (int)th_libc(set_old_times(at, path, times, 0));
}

TH_REPLACE(int, utimes, const char *path, const struct timeval *times) {
    return th_libc_futimesat(HERE, path, times);
}

TH_REPLACE(int, futimes, int file, const struct timeval *times) {
    return th_libc_futimesat(file, NULL, times);
}

TH_REPLACE(int, lutimes, const char *path, const struct timeval *times) {
    return (int)th_libc(set_old_times(HERE, path, times, LINK));
}
