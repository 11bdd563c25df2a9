/* The guard's way to the kernel, and libc's way to the guard.
 *
 * Inside the guard, calls return a negative errno value as the kernel does. They run in signal
 * handlers and between vfork and exec, so only those that libc lets allocate do so. */
#ifndef TH_GUARD_KERNEL_H
#define TH_GUARD_KERNEL_H

#include "dry_run/guard/layout.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <sys/syscall.h>

/* The sixth register is cleared afterwards, or the program's next call could carry the pass. */
static inline long th_kernel6(long number, long a, long b, long c, long d, long e, long f) {
#if defined(__x86_64__)
    register long r10 __asm__("r10") = d, r8 __asm__("r8") = e, r9 __asm__("r9") = f;
    __asm__ volatile("syscall; xor %%r9d, %%r9d"
                     : "+a"(number), "+r"(r9)
                     : "D"(a), "S"(b), "d"(c), "r"(r10), "r"(r8)
                     : "rcx", "r11", "memory", "cc");
    return number;
#elif defined(__aarch64__)
    register long x8 __asm__("x8") = number, x0 __asm__("x0") = a, x1 __asm__("x1") = b;
    register long x2 __asm__("x2") = c, x3 __asm__("x3") = d, x4 __asm__("x4") = e;
    register long x5 __asm__("x5") = f;
    __asm__ volatile("svc 0; mov x5, xzr"
                     : "+r"(x0), "+r"(x5)
                     : "r"(x8), "r"(x1), "r"(x2), "r"(x3), "r"(x4)
                     : "memory");
    return x0;
#else
#error "PyTorch's CUDA build, and so the guard, is for x86-64 and aarch64"
#endif
}

#define TH_KERNEL_PADDED(number, a, b, c, d, e, ...)                                               \
    th_kernel6(number, (long)(a), (long)(b), (long)(c), (long)(d), (long)(e), TH_GUARD_PASS)
#define TH_KERNEL(...) TH_KERNEL_PADDED(__VA_ARGS__, 0, 0, 0, 0, 0, 0)

#define TH_PASS_ON(call)                                                                           \
    do {                                                                                           \
        const long th_result = (call);                                                             \
        if (th_result < 0)                                                                         \
            return th_result;                                                                      \
    } while (0)

static inline long th_real_open(const char *path, int flags, mode_t mode) {
    return TH_KERNEL(SYS_openat, AT_FDCWD, path, flags, mode);
}

static inline void th_real_close(long file) {
    (void)TH_KERNEL(SYS_close, file);
}

static inline long th_real_lstat(const char *path, struct stat *facts) {
    *facts = (struct stat){0};
    return TH_KERNEL(SYS_newfstatat, AT_FDCWD, path, facts, AT_SYMLINK_NOFOLLOW);
}

static inline long th_real_fstat(long file, struct stat *facts) {
    *facts = (struct stat){0};
    return TH_KERNEL(SYS_fstat, file, facts);
}

static inline long th_real_access(const char *path, int mode) {
    return TH_KERNEL(SYS_faccessat, AT_FDCWD, path, mode);
}

static inline long th_real_symlink(const char *target, const char *path) {
    return TH_KERNEL(SYS_symlinkat, target, AT_FDCWD, path);
}

static inline long th_real_unlink(const char *path, int flags) {
    return TH_KERNEL(SYS_unlinkat, AT_FDCWD, path, flags);
}

static inline long th_real_rename(const char *from, const char *to) {
    return TH_KERNEL(SYS_renameat, AT_FDCWD, from, AT_FDCWD, to);
}

/* Turns the kernel's result into libc's. */
static inline long th_libc(long result) {
    if (result >= 0 || result < -4095)
        return result;
    errno = (int)-result;
    return -1;
}

/* Defines libc's function `name`. In C it is th_libc_NAME, so that it need not match a header. */
#define TH_REPLACE(type, name, ...)                                                                \
    __attribute__((visibility("default"))) type th_libc_##name(__VA_ARGS__) __asm__(#name);        \
    type th_libc_##name(__VA_ARGS__)
/* Gives a replaced function another of its names. */
#define TH_ALSO(name, other)                                                                       \
    extern __typeof__(th_libc_##name) th_libc_##other __asm__(#other)                              \
        __attribute__((alias(#name), visibility("default")))

typedef void (*th_function)(void);
/* The function that the guard's hides. `known` remembers it. */
th_function th_next_function(th_function _Atomic *known, const char *name);
/* Declares `next`, which is libc's own `name`. */
#define TH_NEXT(name)                                                                              \
    static th_function _Atomic th_known;                                                           \
    __typeof__(th_libc_##name) *const next =                                                       \
        (__typeof__(th_libc_##name) *)th_next_function(&th_known, #name)

#endif
