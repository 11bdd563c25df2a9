/* System calls that do not come through their functions in libc: those made with syscall(), and
 * those that the command's filter traps. safetensors renames its files with an inline instruction.
 */
#include "dry_run/guard/view.h"

#include <signal.h>
#include <stdarg.h>
#include <stdlib.h>
#include <sys/time.h>
#include <ucontext.h>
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

static void make_trapped_call(int signal, siginfo_t *cause, void *context) {
    (void)signal;
    if (cause->si_code <= 0)
        return; /* a process sent it */
    mcontext_t *machine = &((ucontext_t *)context)->uc_mcontext;
#ifdef __x86_64__
    greg_t *in = machine->gregs;
    const long arguments[6] = {in[REG_RDI], in[REG_RSI], in[REG_RDX], in[REG_R10], in[REG_R8]};
    in[REG_RAX] = th_system_call(cause->si_syscall, arguments);
#else
    long arguments[6] = {0};
    for (int i = 0; i < 5; i++)
        arguments[i] = (long)machine->regs[i];
    machine->regs[0] = (unsigned long)th_system_call(cause->si_syscall, arguments);
#endif
}

/* The program may neither take SIGSYS nor block it: the kernel would end it at the next trap. */
TH_REPLACE(int, sigaction, int signal, const struct sigaction *action, struct sigaction *old) {
    TH_NEXT(sigaction);
    const bool is_guards = action != NULL && action->sa_sigaction == make_trapped_call;
    return next(signal, signal == SIGSYS && !is_guards ? NULL : action, old);
}

static const sigset_t *without_sigsys(int how, const sigset_t *signals, sigset_t *fewer) {
    if (signals == NULL || how == SIG_UNBLOCK)
        return signals;
    *fewer = *signals;
    (void)sigdelset(fewer, SIGSYS);
    return fewer;
}

TH_REPLACE(int, sigprocmask, int how, const sigset_t *signals, sigset_t *old) {
    TH_NEXT(sigprocmask);
    return next(how, without_sigsys(how, signals, &(sigset_t){0}), old);
}

TH_REPLACE(int, pthread_sigmask, int how, const sigset_t *signals, sigset_t *old) {
    TH_NEXT(pthread_sigmask);
    return next(how, without_sigsys(how, signals, &(sigset_t){0}), old);
}

/* The user sent the output where it goes. Any other file would get invented results. */
static long move_into_view(const struct dirent *entry, void *context) {
    (void)context;
    const int file = (int)strtol(entry->d_name, NULL, 10);
    const long flags = TH_KERNEL(SYS_fcntl, file, F_GETFL);
    th_place place;
    if (file == STDOUT_FILENO || file == STDERR_FILENO || flags < 0 || !(flags & O_ACCMODE) ||
        th_find(&place, file, "", SELF) < 0 || !S_ISREG(place.facts.st_mode) ||
        place.kind == TH_GROUND)
        return 0;
    if (th_reopen(file, (int)flags & (O_ACCMODE | O_APPEND)) < 0)
        (void)th_reopen(file, O_RDONLY);
    return 0;
}

__attribute__((constructor)) static void start(void) {
    (void)th_store_folder();
    const struct sigaction action = {.sa_sigaction = make_trapped_call,
                                     .sa_flags = SA_SIGINFO | SA_NODEFER};
    (void)th_libc_sigaction(SIGSYS, &action, NULL);
    sigset_t trap;
    (void)sigemptyset(&trap);
    (void)sigaddset(&trap, SIGSYS);
    /* Calling both also finds libc's now, since dlsym is not for signal handlers. */
    (void)th_libc_sigprocmask(SIG_UNBLOCK, &trap, NULL);
    (void)th_libc_pthread_sigmask(SIG_UNBLOCK, &trap, NULL);
    if (getenv(TH_GUARD_FIRST_VARIABLE) != NULL) {
        const long files = th_real_open("/proc/self/fd", O_RDONLY | O_CLOEXEC, 0);
        (void)th_list_real(files, move_into_view, NULL);
        th_real_close(files);
        (void)unsetenv(TH_GUARD_FIRST_VARIABLE);
    }
}
