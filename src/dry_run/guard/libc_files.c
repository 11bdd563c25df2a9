/* libc's functions that open a file by an inner call: streams, temporary files, shared memory. */
#include "dry_run/guard/view.h"

#include <semaphore.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

static long open_for_stream(const char *path, const char *mode) {
    int flags = mode[0] == 'r' ? 0 : O_WRONLY | O_CREAT | (mode[0] == 'a' ? O_APPEND : O_TRUNC);
    if (mode[0] == '\0' || strchr("rwa", mode[0]) == NULL)
        return -EINVAL;
    for (const char *letter = mode; *letter != '\0' && *letter != ','; letter++) {
        if (*letter == '+')
            flags = (flags & ~O_ACCMODE) | O_RDWR;
        flags |= *letter == 'x' ? O_EXCL : *letter == 'e' ? O_CLOEXEC : 0;
    }
    const long file = th_open_at_once(AT_FDCWD, path, flags, 0666);
    if (file >= 0 && flags & O_APPEND && flags & O_WRONLY)
        (void)TH_KERNEL(SYS_lseek, file, 0, SEEK_END);
    return file;
}

TH_REPLACE(FILE *, fdopen, int file, const char *mode) {
    TH_NEXT(fdopen);
    if (mode[0] != 'r' || strchr(mode, '+') != NULL)
        (void)th_catch_up(file);
    return next(file, mode);
}

static FILE *stream_over(long file, const char *mode) {
    FILE *stream = th_libc(file) < 0 ? NULL : th_libc_fdopen((int)file, mode);
    if (stream == NULL && file >= 0)
        th_real_close(file);
    return stream;
}

TH_REPLACE(FILE *, fopen, const char *path, const char *mode) {
    return stream_over(open_for_stream(path, mode), mode);
}
TH_ALSO(fopen, fopen64);

/* libc resets the stream over /dev/null, and the descriptor is then exchanged. */
TH_REPLACE(FILE *, freopen, const char *path, const char *mode, FILE *stream) {
    TH_NEXT(freopen);
    char same[TH_DESCRIPTOR_PATH_SIZE];
    (void)fflush(stream);
    const long file = open_for_stream(path ? path : th_descriptor_path(same, fileno(stream)), mode);
    const char plain[] = {mode[0], strchr(mode, '+') != NULL ? '+' : '\0', '\0'};
    stream = next(file < 0 ? "" : "/dev/null", plain, stream);
    if (th_libc(file) < 0)
        return NULL;
    if (stream != NULL && fileno(stream) == file)
        return stream;
    if (stream != NULL) {
        (void)TH_KERNEL(SYS_dup3, file, fileno(stream), strchr(mode, 'e') != NULL ? O_CLOEXEC : 0);
        (void)fflush(stream); /* which makes it forget its position in /dev/null */
    }
    th_real_close(file);
    return stream;
}
TH_ALSO(freopen, freopen64);

enum { RANDOM_LETTERS = 6, A_FOLDER = -1 };

static long make_unique(char *pattern, int suffix_length, int flags) {
    static const char letters[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789";
    const long start = (long)strlen(pattern) - suffix_length - RANDOM_LETTERS;
    if (suffix_length < 0 || start < 0 || strspn(pattern + start, "X") < RANDOM_LETTERS)
        return -EINVAL;
    long result = -EEXIST;
    for (int tries = 0; result == -EEXIST && tries < TMP_MAX; tries++) {
        unsigned char random[RANDOM_LETTERS] = {0};
        TH_PASS_ON(TH_KERNEL(SYS_getrandom, random, sizeof random, 0));
        for (int i = 0; i < RANDOM_LETTERS; i++)
            pattern[start + i] = letters[random[i] % (sizeof letters - 1)];
        result = flags == A_FOLDER
                     ? th_mkdir(AT_FDCWD, pattern, 0700)
                     : th_open(AT_FDCWD, pattern, (flags & ~O_ACCMODE) | O_RDWR | O_CREAT | O_EXCL,
                               0600);
    }
    return result;
}

TH_REPLACE(long, mkostemps, char *pattern, int suffix_length, int flags) {
    return th_libc(make_unique(pattern, suffix_length, flags));
}
TH_ALSO(mkostemps, mkostemps64);

TH_REPLACE(long, mkstemps, char *pattern, int suffix_length) {
    return th_libc_mkostemps(pattern, suffix_length, 0);
}
TH_ALSO(mkstemps, mkstemps64);

TH_REPLACE(long, mkostemp, char *pattern, int flags) {
    return th_libc_mkostemps(pattern, 0, flags);
}
TH_ALSO(mkostemp, mkostemp64);

TH_REPLACE(long, mkstemp, char *pattern) {
    return th_libc_mkostemps(pattern, 0, 0);
}
TH_ALSO(mkstemp, mkstemp64);

TH_REPLACE(char *, mkdtemp, char *pattern) {
    return th_libc(make_unique(pattern, 0, A_FOLDER)) < 0 ? NULL : pattern;
}

TH_REPLACE(FILE *, tmpfile, void) {
    th_path path;
    (void)th_join(path, th_store_folder(), "tmpXXXXXX");
    const long file = make_unique(path, 0, 0);
    if (file >= 0)
        (void)th_real_unlink(path, 0);
    return stream_over(file, "w+");
}
TH_ALSO(tmpfile, tmpfile64);

static long shared_path(char *path, const char *prefix, const char *name) {
    name += strspn(name, "/");
    if (name[0] == '\0' || strchr(name, '/') != NULL)
        return -EINVAL;
    return snprintf(path, PATH_MAX, "/dev/shm/%s%s", prefix, name) < PATH_MAX ? 0 : -ENAMETOOLONG;
}

static long unlink_shared(const char *prefix, const char *name) {
    th_path path;
    TH_PASS_ON(shared_path(path, prefix, name));
    return th_unlink(AT_FDCWD, path, 0);
}

TH_REPLACE(long, shm_open, const char *name, int flags, mode_t mode) {
    th_path path;
    const long named = shared_path(path, "", name);
    flags |= O_NOFOLLOW | O_CLOEXEC;
    return th_libc(named < 0 ? named : th_open(AT_FDCWD, path, flags, mode));
}

TH_REPLACE(long, shm_unlink, const char *name) {
    return th_libc(unlink_shared("", name));
}

/* The semaphore gets its name only once it has its value. */
static long create_semaphore(const char *path, mode_t mode, unsigned value) {
    sem_t semaphore = {0};
    if (sem_init(&semaphore, 1, value) != 0)
        return -EINVAL;
    char draft[] = "/dev/shm/sem.XXXXXX";
    const long file = make_unique(draft, 0, O_CLOEXEC);
    TH_PASS_ON(file);
    (void)TH_KERNEL(SYS_fchmod, file, mode & 0666);
    long result = TH_KERNEL(SYS_write, file, &semaphore, sizeof semaphore);
    if (result >= 0)
        result = th_link(AT_FDCWD, draft, AT_FDCWD, path, 0);
    (void)th_unlink(AT_FDCWD, draft, 0);
    if (result < 0)
        th_real_close(file);
    return result < 0 ? result : file;
}

static long map_semaphore(const char *name, int flags, mode_t mode, unsigned value) {
    th_path path;
    TH_PASS_ON(shared_path(path, "sem.", name));
    long file = flags & O_CREAT ? create_semaphore(path, mode, value) : -EEXIST;
    if (file == -EEXIST && !(flags & O_CREAT && flags & O_EXCL))
        file = th_open(AT_FDCWD, path, O_RDWR | O_NOFOLLOW | O_CLOEXEC, 0);
    TH_PASS_ON(file);
    const long mapped =
        th_kernel6(SYS_mmap, 0, sizeof(sem_t), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    th_real_close(file);
    return mapped;
}

TH_REPLACE(sem_t *, sem_open, const char *name, int flags, mode_t mode, unsigned value) {
    const long mapped = th_libc(map_semaphore(name, flags, mode, value));
    return mapped < 0 ? SEM_FAILED : (sem_t *)mapped;
}

TH_REPLACE(int, sem_close, sem_t *semaphore) {
    return munmap(semaphore, sizeof *semaphore);
}

TH_REPLACE(long, sem_unlink, const char *name) {
    return th_libc(unlink_shared("sem.", name));
}
