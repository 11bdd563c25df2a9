/* libc's folder streams, and the functions that it builds on them without calling them by name. */
#include "dry_run/guard/view.h"

#include <glob.h>
#include <stddef.h>
#include <stdlib.h>
#include <string.h>

/* Stands for DIR. The names are taken all at once, at the first read. */
typedef struct {
    int file;
    bool is_listed;
    char *records;
    size_t size, room, position;
} stream;

static long remember(const struct dirent *entry, void *context) {
    stream *folder = context;
    if (folder->size + 2 * sizeof *entry > folder->room) {
        const size_t room = 2 * folder->room + 16 * sizeof *entry;
        char *records = realloc(folder->records, room);
        if (records == NULL)
            return -ENOMEM;
        folder->records = records;
        folder->room = room;
    }
    struct dirent *kept = memcpy(folder->records + folder->size, entry, entry->d_reclen);
    folder->size += entry->d_reclen;
    kept->d_off = (off_t)folder->size;
    return 0;
}

static long list(stream *folder) {
    th_place place;
    folder->size = 0;
    TH_PASS_ON(th_find(&place, folder->file, "", AT_EMPTY_PATH));
    /* A listing of /proc/self/fd must not show descriptors of the guard's. */
    const long result = place.kind == TH_GROUND ? th_list_real(folder->file, remember, folder)
                                                : th_list(place.path, remember, folder);
    folder->is_listed = true;
    return result == -ENOENT ? 0 : result; /* the folder was removed */
}

TH_REPLACE(stream *, fdopendir, int file) {
    struct stat facts;
    const long found = th_real_fstat(file, &facts);
    if (th_libc(found == 0 && !S_ISDIR(facts.st_mode) ? -ENOTDIR : found) < 0)
        return NULL;
    stream *folder = calloc(1, sizeof *folder);
    if (folder != NULL)
        folder->file = file;
    return folder;
}

static stream *open_folder(int at, const char *path) {
    const long file = th_libc(th_open(at, path, O_RDONLY | O_DIRECTORY | O_CLOEXEC, 0));
    stream *folder = file < 0 ? NULL : th_libc_fdopendir((int)file);
    if (folder == NULL && file >= 0)
        th_real_close(file);
    return folder;
}

TH_REPLACE(void *, opendir, const char *path) {
    return open_folder(AT_FDCWD, path);
}

TH_REPLACE(int, closedir, stream *folder) {
    if (folder == NULL)
        return (int)th_libc(-EINVAL);
    const int file = folder->file;
    free(folder->records);
    free(folder);
    return (int)th_libc(TH_KERNEL(SYS_close, file));
}

TH_REPLACE(struct dirent *, readdir, void *opened) {
    stream *folder = opened;
    if ((!folder->is_listed && th_libc(list(folder)) < 0) || folder->position >= folder->size)
        return NULL;
    struct dirent *entry = (struct dirent *)(folder->records + folder->position);
    folder->position += entry->d_reclen;
    return entry;
}
TH_ALSO(readdir, readdir64);

TH_REPLACE(int, readdir_r, stream *folder, struct dirent *room, struct dirent **out) {
    const long listed = folder->is_listed ? 0 : list(folder);
    const struct dirent *entry = listed < 0 ? NULL : th_libc_readdir(folder);
    *out = entry == NULL
               ? NULL
               : memcpy(room, entry, offsetof(struct dirent, d_name) + strlen(entry->d_name) + 1);
    return (int)-listed;
}
TH_ALSO(readdir_r, readdir64_r);

TH_REPLACE(int, dirfd, stream *folder) {
    return folder->file;
}

TH_REPLACE(long, telldir, stream *folder) {
    return (long)folder->position;
}

TH_REPLACE(void, seekdir, stream *folder, long position) {
    folder->position = (size_t)position;
}

TH_REPLACE(void, rewinddir, stream *folder) {
    (void)TH_KERNEL(SYS_lseek, folder->file, 0, SEEK_SET);
    folder->position = 0;
    folder->is_listed = false;
}

typedef int chooser(const struct dirent *);
typedef int comparer(const void *, const void *);

TH_REPLACE(int, scandirat, int at, const char *path, struct dirent ***out, chooser *wants,
           comparer *compare) {
    stream *folder = open_folder(at, path);
    if (folder == NULL)
        return -1;
    const size_t shortest = offsetof(struct dirent, d_name);
    struct dirent **chosen =
        th_libc(list(folder)) < 0 ? NULL : calloc(folder->size / shortest + 1, sizeof(void *));
    size_t count = 0;
    for (struct dirent *entry; chosen != NULL && (entry = th_libc_readdir(folder)) != NULL;) {
        if (wants != NULL && !wants(entry))
            continue;
        if ((chosen[count] = malloc(entry->d_reclen)) != NULL) {
            memcpy(chosen[count++], entry, entry->d_reclen);
            continue;
        }
        while (count > 0)
            free(chosen[--count]);
        free(chosen);
        chosen = NULL;
    }
    (void)th_libc_closedir(folder);
    if (chosen == NULL)
        return -1;
    if (compare != NULL)
        qsort(chosen, count, sizeof(void *), compare);
    *out = chosen;
    return (int)count;
}
TH_ALSO(scandirat, scandirat64);

TH_REPLACE(int, scandir, const char *path, struct dirent ***out, chooser *wants,
           comparer *compare) {
    return th_libc_scandirat(AT_FDCWD, path, out, wants, compare);
}
TH_ALSO(scandir, scandir64);

static void close_for_glob(void *folder) {
    (void)th_libc_closedir(folder);
}

static int stat_for_glob(const char *path, struct stat *facts) {
    return (int)th_libc(th_stat(AT_FDCWD, path, facts, 0));
}

static int lstat_for_glob(const char *path, struct stat *facts) {
    return (int)th_libc(th_stat(AT_FDCWD, path, facts, AT_SYMLINK_NOFOLLOW));
}

TH_REPLACE(int, glob, const char *pattern, int flags, th_function on_error, glob_t *found) {
    TH_NEXT(glob);
    if (!(flags & GLOB_ALTDIRFUNC)) {
        found->gl_opendir = th_libc_opendir;
        found->gl_readdir = th_libc_readdir;
        found->gl_closedir = close_for_glob;
        found->gl_stat = stat_for_glob;
        found->gl_lstat = lstat_for_glob;
    }
    return next(pattern, flags | GLOB_ALTDIRFUNC, on_error, found);
}
TH_ALSO(glob, glob64);
