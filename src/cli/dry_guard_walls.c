/* The kernel's part of the guard. Landlock denies writes outside the run's folder. A seccomp filter
 * hands to the guard's library each call that would change a file and did not come from it, which
 * also covers modes and times, as Landlock does not. */
#include "cli/dry_guard_parts.h"
#include "dry_run/guard/layout.h"
#include "dry_run/order.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/audit.h>
#include <linux/filter.h>
#include <linux/fs.h>
#include <linux/seccomp.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

/* From Linux's uapi/linux/landlock.h and unistd.h, which are older than these on some builders. */
enum { CREATE_RULESET = 444, ADD_RULE = 445, RESTRICT_SELF = 446, VERSION = 1, PATH_BENEATH = 1 };
enum { WRITE_FILE = 1 << 1, REMOVE_AND_MAKE = 0x1ff0, REFER = 1 << 13, TRUNCATE = 1 << 14 };
enum { IO_URING_SETUP = 425, OPENAT2 = 437, FCHMODAT2 = 452, SETXATTRAT = 463 };
enum { REMOVEXATTRAT = 466, FILE_SETATTR = 469, FIRST_X32_CALL = 1 << 30 };

static bool allow(long rules, const char *folder, uint64_t access) {
    const struct __attribute__((packed)) {
        uint64_t access;
        int32_t folder;
    } rule = {access, open(folder, O_PATH | O_CLOEXEC)};
    const bool is_allowed = syscall(ADD_RULE, rules, PATH_BENEATH, &rule, 0) == 0;
    (void)close(rule.folder);
    return is_allowed;
}

/* Its first version forbids every rename between folders, which the view is built on. */
static bool lock_in(const char *folder, const char *cache) {
    const long version = syscall(CREATE_RULESET, NULL, 0, VERSION);
    const uint64_t all = WRITE_FILE | REMOVE_AND_MAKE | REFER | (version >= 3 ? TRUNCATE : 0);
    const long rules = version >= 2 ? syscall(CREATE_RULESET, &all, sizeof all, 0) : -1;
    const bool is_locked = rules >= 0 && allow(rules, folder, all) && allow(rules, cache, all) &&
                           allow(rules, "/dev", WRITE_FILE) &&
                           allow(rules, "/proc", all & (WRITE_FILE | TRUNCATE)) &&
                           syscall(RESTRICT_SELF, rules, 0) == 0;
    (void)close((int)rules);
    return is_locked;
}

#ifdef __x86_64__
#define ARCHITECTURE AUDIT_ARCH_X86_64
#else
#define ARCHITECTURE AUDIT_ARCH_AARCH64
#endif

/* th_system_call makes each of these in the view. */
static const uint32_t CHANGING[] = {
#ifdef SYS_open
    SYS_creat,       SYS_mkdir,        SYS_mknod,     SYS_symlink,     SYS_link,
    SYS_unlink,      SYS_rmdir,        SYS_rename,    SYS_chmod,       SYS_chown,
    SYS_lchown,      SYS_utime,        SYS_utimes,    SYS_futimesat,
#endif
    SYS_truncate,    SYS_mkdirat,      SYS_mknodat,   SYS_symlinkat,   SYS_linkat,
    SYS_unlinkat,    SYS_renameat,     SYS_renameat2, SYS_fchmod,      SYS_fchmodat,
    SYS_fchown,      SYS_fchownat,     SYS_utimensat, SYS_setxattr,    SYS_lsetxattr,
    SYS_removexattr, SYS_lremovexattr, SYS_fsetxattr, SYS_fremovexattr};
/* Programs do without these, as they must on older kernels. */
static const uint32_t WITHHELD[] = {IO_URING_SETUP,       OPENAT2,       FCHMODAT2,
                                    SETXATTRAT,           REMOVEXATTRAT, FILE_SETATTR,
                                    SYS_open_by_handle_at};

typedef enum { NEXT, OPENAT, OPEN, IOCTL, CHANGE, ALLOW, DENY, ABSENT, LABELS } label;

/* Jumps hold labels until the end. */
typedef struct {
    struct sock_filter steps[UINT8_MAX];
    uint8_t count, labels[LABELS];
} filter;

static void put(filter *self, uint16_t code, uint32_t value, label if_so, label if_not) {
    self->steps[self->count++] = (struct sock_filter){code, (uint8_t)if_so, (uint8_t)if_not, value};
}

#define AT(name) (self->labels[name] = self->count)
#define LOAD(field, half)                                                                          \
    put(self, BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, field) + 4 * (half), 0, 0)
#define JUMP(test, value, if_so, if_not) put(self, BPF_JMP | (test), value, if_so, if_not)
#define ANSWER(value) put(self, BPF_RET, value, 0, 0)

static void write_filter(filter *self) {
    LOAD(arch, 0);
    JUMP(BPF_JEQ, ARCHITECTURE, NEXT, ABSENT);
    LOAD(nr, 0);
    JUMP(BPF_JGE, FIRST_X32_CALL, ABSENT, NEXT);
    for (size_t i = 0; i < sizeof CHANGING / sizeof *CHANGING; i++)
        JUMP(BPF_JEQ, CHANGING[i], CHANGE, NEXT);
    for (size_t i = 0; i < sizeof WITHHELD / sizeof *WITHHELD; i++)
        JUMP(BPF_JEQ, WITHHELD[i], ABSENT, NEXT);
#ifdef SYS_open
    JUMP(BPF_JEQ, SYS_open, OPEN, NEXT);
#endif
    JUMP(BPF_JEQ, SYS_ioctl, IOCTL, NEXT);
    JUMP(BPF_JEQ, SYS_openat, OPENAT, ALLOW);
    AT(OPENAT);
    LOAD(args[2], 0);
    JUMP(BPF_JSET, O_ACCMODE | O_CREAT | O_TRUNC, CHANGE, ALLOW);
    AT(OPEN);
    LOAD(args[1], 0);
    JUMP(BPF_JSET, O_ACCMODE | O_CREAT | O_TRUNC, CHANGE, ALLOW);
    AT(IOCTL); /* chattr needs only a descriptor for reading */
    LOAD(args[1], 0);
    JUMP(BPF_JEQ, FS_IOC_SETFLAGS, DENY, NEXT);
    JUMP(BPF_JEQ, FS_IOC_FSSETXATTR, DENY, ALLOW);
    AT(CHANGE);
    LOAD(args[5], 0);
    JUMP(BPF_JEQ, TH_GUARD_PASS, ALLOW, NEXT);
    /* Code in the lowest 4 GiB is a static or Go program's, which a trap would kill. */
    LOAD(instruction_pointer, 1);
    JUMP(BPF_JEQ, 0, DENY, NEXT);
    ANSWER(SECCOMP_RET_TRAP);
    AT(ALLOW);
    ANSWER(SECCOMP_RET_ALLOW);
    AT(DENY);
    ANSWER(SECCOMP_RET_ERRNO | EACCES);
    AT(ABSENT);
    ANSWER(SECCOMP_RET_ERRNO | ENOSYS);
}

static bool filter_calls(void) {
    filter self = {0};
    write_filter(&self);
    for (uint8_t i = 0; i < self.count; i++) {
        struct sock_filter *step = &self.steps[i];
        step->jt = step->jt == NEXT ? 0 : (uint8_t)(self.labels[step->jt] - i - 1);
        step->jf = step->jf == NEXT ? 0 : (uint8_t)(self.labels[step->jf] - i - 1);
    }
    return prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER,
                 &(struct sock_fprog){self.count, self.steps}) == 0;
}

void th_dry_raise_walls(const char *folder, const char *cache) {
    (void)prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
    const bool is_locked = lock_in(folder, cache);
    if (filter_calls())
        return;
    th_dry_note(TH_DRY_CAVEAT,
                is_locked ? "This system has no seccomp filters, so a program that bypasses libc "
                            "could have changed a file's mode or times, or a file in /dev/shm."
                          : "This system has neither Landlock nor seccomp filters, so a program "
                            "that bypasses libc, such as a static one, could have changed files.");
}
