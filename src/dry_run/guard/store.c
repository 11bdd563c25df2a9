#include "dry_run/guard/store.h"

#include "dry_run/order.h"

#include <dlfcn.h>
#include <inttypes.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <unistd.h>

enum { LONGEST_FOLDER = 1024, KEY_DIGITS = 16 };
static char run_folder[LONGEST_FOLDER], cache_folder[PATH_MAX];
static size_t run_length;
static _Atomic uint8_t *_Atomic hints;

th_function th_next_function(th_function _Atomic *known, const char *name) {
    th_function found = atomic_load_explicit(known, memory_order_relaxed);
    if (found == NULL) {
        void *symbol = dlsym(RTLD_NEXT, name);
        memcpy(&found, &symbol, sizeof found);
        atomic_store_explicit(known, found, memory_order_relaxed);
    }
    return found;
}

static _Noreturn void refuse_to_run(void) {
    static const char message[] = "tallyheap: this process has the guard of a dry run but cannot "
                                  "open its folder, so it ends here\n";
    (void)TH_KERNEL(SYS_write, STDERR_FILENO, message, sizeof message - 1);
    _exit(2);
}

/* Other libraries' constructors may come first. Threads that race here write the same bytes. */
static void open_store(void) {
    const char *folder = getenv(TH_DRY_FOLDER_VARIABLE), *cache = getenv(TH_GUARD_CACHE_VARIABLE);
    char link[TH_DESCRIPTOR_PATH_SIZE];
    th_path path;
    const long opened = folder != NULL ? th_real_open(folder, O_PATH | O_CLOEXEC, 0) : -1;
    if (opened < 0 || th_read_link(th_descriptor_path(link, opened), path) < 0 ||
        strlen(path) >= sizeof run_folder)
        refuse_to_run();
    run_length = strlen(path);
    memcpy(run_folder, path, run_length);
    if (cache != NULL && strlen(cache) < sizeof cache_folder)
        memcpy(cache_folder, cache, strlen(cache) + 1);
    const long file = TH_KERNEL(SYS_openat, opened, &TH_VIEW_HINTS[1], O_RDWR | O_CLOEXEC);
    const long mapped =
        th_kernel6(SYS_mmap, 0, TH_VIEW_HINTS_SIZE, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    if (mapped < 0)
        refuse_to_run();
    th_real_close(file);
    th_real_close(opened);
    hints = (_Atomic uint8_t *)mapped;
}

const char *th_store_folder(void) {
    if (hints == NULL)
        open_store();
    return run_folder;
}

const char *th_store_cache(void) {
    (void)th_store_folder();
    return cache_folder;
}

bool th_is_within(const char *path, const char *folder) {
    const size_t length = strlen(folder);
    return length > 0 && strncmp(path, folder, length) == 0 &&
           (path[length] == '/' || path[length] == '\0');
}

bool th_ends_with(const char *text, const char *end) {
    const size_t length = strlen(text), end_length = strlen(end);
    return length >= end_length && strcmp(text + length - end_length, end) == 0;
}

bool th_is_stored(const char *path) {
    return th_is_within(path, th_store_folder()) && th_is_within(path + run_length, TH_VIEW);
}

bool th_is_open_ground(const char *path) {
    if (th_is_within(path, th_store_folder()))
        return !th_is_stored(path);
    return th_is_within(path, cache_folder) ||
           (th_is_within(path, "/proc") && !th_is_within(path, "/proc/sys"));
}

long th_join(char *path, const char *folder, const char *name) {
    const size_t length = strlen(folder) - (folder[1] == '\0'), name_size = strlen(name) + 1;
    if (length + 1 + name_size > PATH_MAX)
        return -ENAMETOOLONG;
    memmove(path, folder, length + 1);
    path[length] = '/';
    memcpy(path + length + 1, name, name_size);
    return 0;
}

long th_read_link(const char *path, char *target) {
    target[0] = '\0';
    const long length = TH_KERNEL(SYS_readlinkat, AT_FDCWD, path, target, PATH_MAX - 1);
    if (length >= 0)
        target[length] = '\0';
    return length;
}

const char *th_descriptor_path(char path[TH_DESCRIPTOR_PATH_SIZE], long file) {
    (void)snprintf(path, TH_DESCRIPTOR_PATH_SIZE, "/proc/self/fd/%d", (int)file);
    return path;
}

static uint64_t mix(uint64_t key, uint64_t word) {
    key = (key ^ word) * 0x9e3779b97f4a7c15U;
    key = (key ^ key >> 32) * 0xd6e8feb86659fd93U;
    return key ^ key >> 32;
}

uint64_t th_folder_key(const char *folder) {
    size_t left = strlen(folder);
    uint64_t key = mix(1, left), word = 0;
    for (; left >= sizeof word; left -= sizeof word, folder += sizeof word) {
        memcpy(&word, folder, sizeof word);
        key = mix(key, word);
    }
    word = 0;
    memcpy(&word, folder, left);
    return mix(key, word);
}

uint64_t th_file_key(const struct stat *facts) {
    return mix(mix(2, facts->st_dev), facts->st_ino);
}

bool th_may_be_kept(uint64_t key) {
    (void)th_store_folder();
    return hints[key / 8 % TH_VIEW_HINTS_SIZE] >> key % 8 & 1;
}

void th_will_be_kept(uint64_t key) {
    (void)th_store_folder();
    hints[key / 8 % TH_VIEW_HINTS_SIZE] |= (uint8_t)(1U << key % 8);
}

char *th_kept_at(char *path, const char *part, uint64_t key) {
    (void)snprintf(path, PATH_MAX, "%s%s/%016" PRIx64, th_store_folder(), part, key);
    return path;
}

void th_to_real_folder(char *path) {
    if (!th_is_stored(path) || !th_is_within(path + run_length, TH_VIEW_CHANGES) ||
        strlen(path + run_length) != sizeof TH_VIEW_CHANGES + KEY_DIGITS)
        return;
    char record[LONGEST_FOLDER + 64];
    (void)snprintf(record, sizeof record, "%s" TH_VIEW_FOLDERS "%s", run_folder,
                   strrchr(path, '/'));
    (void)th_read_link(record, path);
}

long th_take_turn(th_turn *turn) {
    char path[LONGEST_FOLDER + sizeof TH_VIEW_LOCK];
    (void)snprintf(path, sizeof path, "%s" TH_VIEW_LOCK, th_store_folder());
    TH_PASS_ON(turn->file = th_real_open(path, O_RDWR | O_CLOEXEC, 0));
    const uint64_t all = UINT64_MAX;
    (void)TH_KERNEL(SYS_rt_sigprocmask, SIG_SETMASK, &all, &turn->signals, sizeof all);
    const long locked = TH_KERNEL(SYS_flock, turn->file, LOCK_EX);
    return locked < 0 ? th_end_turn(turn, locked) : 0;
}

long th_end_turn(th_turn *turn, long result) {
    /* Closing is not enough: another thread may have forked meanwhile. */
    (void)TH_KERNEL(SYS_flock, turn->file, LOCK_UN);
    th_real_close(turn->file);
    (void)TH_KERNEL(SYS_rt_sigprocmask, SIG_SETMASK, &turn->signals, NULL, sizeof turn->signals);
    return result;
}

long th_put_link(const char *target, const char *path) {
    char draft[LONGEST_FOLDER + sizeof TH_VIEW_DRAFT];
    (void)snprintf(draft, sizeof draft, "%s" TH_VIEW_DRAFT, th_store_folder());
    (void)th_real_unlink(draft, 0);
    TH_PASS_ON(th_real_symlink(target, draft));
    return th_real_rename(draft, path);
}

void th_imitate(const char *path, const char *real, const struct stat *facts) {
    mode_t mode = facts->st_mode & 07777;
    if (TH_KERNEL(SYS_fchownat, AT_FDCWD, path, facts->st_uid, facts->st_gid, AT_SYMLINK_NOFOLLOW) <
            0 &&
        facts->st_uid != geteuid())
        mode = th_real_access(real, W_OK) == 0 ? mode | S_IWUSR : mode & ~(mode_t)S_IWUSR;
    if (!S_ISLNK(facts->st_mode))
        (void)TH_KERNEL(SYS_fchmodat, AT_FDCWD, path, mode);
    const struct timespec times[] = {facts->st_atim, facts->st_mtim};
    (void)TH_KERNEL(SYS_utimensat, AT_FDCWD, path, times, AT_SYMLINK_NOFOLLOW);
}

long th_changes_of(const char *folder, char *changes) {
    if (th_is_stored(folder)) {
        memcpy(changes, folder, strlen(folder) + 1);
        return 0;
    }
    const uint64_t key = th_folder_key(folder);
    struct stat facts;
    if (th_real_lstat(th_kept_at(changes, TH_VIEW_CHANGES, key), &facts) == 0)
        return 0;
    TH_PASS_ON(th_real_lstat(folder, &facts));
    TH_PASS_ON(th_put_link(folder, th_kept_at(changes, TH_VIEW_FOLDERS, key)));
    th_will_be_kept(key);
    TH_PASS_ON(TH_KERNEL(SYS_mkdirat, AT_FDCWD, th_kept_at(changes, TH_VIEW_CHANGES, key), 0700));
    th_imitate(changes, folder, &facts);
    return 0;
}
