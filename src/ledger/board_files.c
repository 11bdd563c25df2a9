#include "ledger/board_files.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#define SUFFIX ".board"
#define NOTICE_SUFFIX ".full"
#define MAPPED_SIZE (TH_MAX_SLOTS * sizeof(th_slot))
enum { CREATE_ATTEMPTS = 16, PRIVATE_MODE = S_IRUSR | S_IWUSR };

static tally_status fail_to(const char *verb, const char *path, int error) {
    return th_fail(TALLY_ERROR_UNSUPPORTED,
                   "the board of processes is unavailable: cannot %s %.200s: %s. TALLYHEAP_BOARD "
                   "can name another folder",
                   verb, path, strerror(error));
}

static tally_status find_folder(const char **folder) {
    const char *chosen = secure_getenv("TALLYHEAP_BOARD");
    *folder = chosen != NULL && chosen[0] != '\0' ? chosen : "/dev/shm";
    if (strcmp(*folder, "off") == 0) {
        return th_fail(TALLY_ERROR_UNSUPPORTED,
                       "the board of processes is unavailable: TALLYHEAP_BOARD is off");
    }
    if ((*folder)[0] != '/' || strlen(*folder) >= PATH_MAX - TH_BOARD_NAME_SIZE) {
        return th_fail(TALLY_ERROR_UNSUPPORTED,
                       "the board of processes is unavailable: TALLYHEAP_BOARD is '%.200s', which "
                       "is neither an absolute path nor 'off'",
                       *folder);
    }
    return TALLY_OK;
}

static size_t write_own_prefix(char name[TH_BOARD_NAME_SIZE]) {
    return (size_t)snprintf(name, TH_BOARD_NAME_SIZE, TH_BOARD_PREFIX "%u-", geteuid());
}

static bool has_suffix(const char *name, const char *suffix) {
    const char *last = strrchr(name, '.');
    return last != NULL && strcmp(last, suffix) == 0;
}

int64_t th_board_notice_pid(const char *name) {
    char prefix[TH_BOARD_NAME_SIZE];
    return has_suffix(name, NOTICE_SUFFIX) ? strtoll(name + write_own_prefix(prefix), NULL, 10) : 0;
}

uint64_t th_unique_number(void) {
    uint64_t number = 0;
    if (getrandom(&number, sizeof number, GRND_NONBLOCK) == sizeof number)
        return number;
    struct timespec now = {0};
    (void)clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)getpid() << 42 ^ (uint64_t)now.tv_sec << 30 ^ (uint64_t)now.tv_nsec;
}

/* Takes the pages now: a store to a page that a full folder cannot give would be a SIGBUS. Like
 * the next function, it returns an errno value. */
static int make_room(int descriptor, size_t slot_count) {
    const size_t size = slot_count * sizeof(th_slot);
    struct rlimit limit;
    if (slot_count > TH_MAX_SLOTS ||
        (getrlimit(RLIMIT_FSIZE, &limit) == 0 && limit.rlim_cur < size))
        return EFBIG; /* the kernel would say so with SIGXFSZ */
    int error = 0;
    do {
        error = size > 0 ? posix_fallocate(descriptor, 0, (off_t)size) : 0;
    } while (error == EINTR);
    return error;
}

/* EWOULDBLOCK if a reader came before the lock, and took the file for dead. */
static int lock_and_map(int descriptor, size_t slot_count, th_slot **slots) {
    struct stat facts;
    if (flock(descriptor, LOCK_EX | LOCK_NB) != 0 || fchmod(descriptor, PRIVATE_MODE) != 0 ||
        fstat(descriptor, &facts) != 0)
        return errno;
    int error = facts.st_nlink > 0 ? make_room(descriptor, slot_count) : EWOULDBLOCK;
    if (error != 0)
        return error;
    void *mapped = mmap(NULL, MAPPED_SIZE, PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, 0);
    if (mapped == MAP_FAILED)
        return errno;
    if (madvise(mapped, MAPPED_SIZE, MADV_DONTFORK) != 0) {
        error = errno;
        (void)munmap(mapped, MAPPED_SIZE);
        return error;
    }
    *slots = mapped;
    return 0;
}

static int try_to_create(th_board_file *file, const char *folder, size_t slot_count) {
    const size_t length = write_own_prefix(file->name);
    (void)snprintf(file->name + length, sizeof file->name - length, "%d-%016" PRIx64 "%s", getpid(),
                   th_unique_number(), slot_count > 0 ? SUFFIX : NOTICE_SUFFIX);
    (void)snprintf(file->path, sizeof file->path, "%s/%s", folder, file->name);
    const int descriptor = open(file->path, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, PRIVATE_MODE);
    if (descriptor < 0)
        return errno;
    const int error = lock_and_map(descriptor, slot_count, &file->slots);
    if (error != 0)
        (void)unlink(file->path);
    (void)close(descriptor);
    return error;
}

tally_status th_board_file_create(th_board_file *file, size_t slot_count) {
    const char *folder = NULL;
    TH_TRY(find_folder(&folder));
    int error = EWOULDBLOCK;
    for (int i = 0; i < CREATE_ATTEMPTS && (error == EWOULDBLOCK || error == EEXIST); i++)
        error = try_to_create(file, folder, slot_count);
    if (error != 0)
        return fail_to("create a file in", folder, error);
    file->slot_count = slot_count;
    return TALLY_OK;
}

tally_status th_board_file_grow(th_board_file *file, size_t slot_count) {
    const int descriptor = open(file->path, O_RDWR | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    if (descriptor < 0)
        return fail_to("open", file->path, errno);
    struct stat facts;
    const bool is_ours = fstat(descriptor, &facts) == 0 && facts.st_uid == geteuid();
    const int error = is_ours ? make_room(descriptor, slot_count) : EPERM;
    (void)close(descriptor);
    if (error != 0)
        return fail_to("extend", file->path, error);
    file->slot_count = slot_count;
    return TALLY_OK;
}

th_slot *th_board_file_unlink(th_board_file *file) {
    th_slot *slots = file->slots;
    if (slots != NULL) {
        (void)unlink(file->path);
        file->slots = NULL;
    }
    return slots;
}

void th_board_unmap(th_slot *slots) {
    (void)munmap(slots, MAPPED_SIZE);
}

bool th_board_file_is_lost(const th_board_file *file) {
    const int error = errno;
    const bool is_lost = file->slots != NULL && access(file->path, F_OK) != 0 && errno == ENOENT;
    errno = error;
    return is_lost;
}

static tally_status visit_file(int folder, const char *name, th_file_visitor visit, void *context) {
    const int descriptor =
        openat(folder, name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
    if (descriptor < 0) {
        /* A worker must not drop out of a sum because the reader lacks something. */
        const bool is_our_fault = errno == EMFILE || errno == ENFILE || errno == ENOMEM;
        return is_our_fault ? fail_to("open", name, errno) : TALLY_OK;
    }
    tally_status status = TALLY_OK;
    struct stat facts;
    if (fstat(descriptor, &facts) == 0 && S_ISREG(facts.st_mode) && facts.st_uid == geteuid() &&
        (facts.st_mode & (S_IRWXG | S_IRWXO)) == 0) {
        if (flock(descriptor, LOCK_SH | LOCK_NB) == 0) {
            (void)unlinkat(folder, name, 0);
        } else if (errno != EWOULDBLOCK) {
            status = fail_to("test the lock of", name, errno);
        } else if (visit != NULL) {
            status = visit(context, name, descriptor,
                           th_min((uint64_t)facts.st_size / sizeof(th_slot), TH_MAX_SLOTS));
        }
    }
    (void)close(descriptor);
    return status;
}

tally_status th_board_files_visit(th_file_visitor visit, void *context) {
    const char *path = NULL;
    TH_TRY(find_folder(&path));
    DIR *folder = opendir(path);
    if (folder == NULL)
        return fail_to("read", path, errno);
    char prefix[TH_BOARD_NAME_SIZE];
    const size_t prefix_length = write_own_prefix(prefix);
    tally_status status = TALLY_OK;
    for (const struct dirent *entry; status == TALLY_OK && (entry = readdir(folder)) != NULL;)
        if (strncmp(entry->d_name, prefix, prefix_length) == 0 &&
            (has_suffix(entry->d_name, SUFFIX) || has_suffix(entry->d_name, NOTICE_SUFFIX)))
            status = visit_file(dirfd(folder), entry->d_name, visit, context);
    (void)closedir(folder);
    return status;
}
