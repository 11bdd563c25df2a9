#include "dry_run/guard/place.h"

#include <stdatomic.h>
#include <string.h>

enum { MOST_LINKS = 40, KNOWN_FOLDERS = 4096 };

/* Keys of real folders on the way to a file, which spares a system call for each. */
static _Atomic uint64_t known_folders[KNOWN_FOLDERS];

static void copy(char *to, const char *from) {
    memmove(to, from, strlen(from) + 1);
}

/* Returns 1 if the view has a say on the name. */
static long look_in_changes(th_place *place) {
    if (th_is_stored(place->folder)) {
        TH_PASS_ON(th_join(place->path, place->folder, place->name));
    } else {
        const uint64_t key = th_folder_key(place->folder);
        if (!th_may_be_kept(key))
            return 0;
        TH_PASS_ON(
            th_join(place->path, th_kept_at(place->path, TH_VIEW_CHANGES, key), place->name));
    }
    const long found = th_real_lstat(place->path, &place->facts);
    if (found < 0)
        return found == -ENOENT ? 0 : found;
    th_path target;
    if (S_ISLNK(place->facts.st_mode) && th_read_link(place->path, target) >= 0 &&
        strncmp(target, TH_VIEW_MARK, strlen(TH_VIEW_MARK)) == 0) {
        place->is_marked = true;
        copy(place->path, target + strlen(TH_VIEW_MARK));
    }
    return 1;
}

static void prefer_copy(th_place *place) {
    place->key = th_file_key(&place->facts);
    th_path path;
    struct stat facts;
    if (th_may_be_kept(place->key) &&
        th_real_lstat(th_kept_at(path, TH_VIEW_COPIES, place->key), &facts) == 0) {
        copy(place->path, path);
        place->facts = facts;
        place->kind = TH_COPY;
    }
}

/* Fills in the rest from `path`. */
static long describe(th_place *place, bool is_on_the_way) {
    th_to_real_folder(place->path);
    place->kind = th_is_stored(place->path)        ? TH_MADE
                  : th_is_open_ground(place->path) ? TH_GROUND
                                                   : TH_REAL;
    const bool may_be_known = is_on_the_way && place->kind == TH_REAL;
    const uint64_t key = may_be_known ? th_folder_key(place->path) : 0;
    _Atomic uint64_t *known = &known_folders[key % KNOWN_FOLDERS];
    if (may_be_known && atomic_load_explicit(known, memory_order_relaxed) == key) {
        place->facts.st_mode = S_IFDIR;
        place->exists = true;
        return 0;
    }
    const long found = th_real_lstat(place->path, &place->facts);
    place->exists = found == 0;
    if (found < 0)
        return found == -ENOENT ? 0 : found;
    if (may_be_known && S_ISDIR(place->facts.st_mode))
        atomic_store_explicit(known, key, memory_order_relaxed);
    if (place->kind == TH_REAL && !S_ISDIR(place->facts.st_mode))
        prefer_copy(place);
    return 0;
}

static long look_up(th_place *place, bool is_on_the_way) {
    place->is_marked = place->exists = false;
    const long is_changed = look_in_changes(place);
    TH_PASS_ON(is_changed);
    if (!is_changed)
        TH_PASS_ON(th_join(place->path, place->folder, place->name));
    if (place->path[0] != '\0')
        return describe(place, is_on_the_way);
    place->kind = TH_MADE;
    return 0;
}

long th_look_up(th_place *place) {
    return look_up(place, false);
}

void th_go_up(char *folder, char *name) {
    const uint64_t key = th_folder_key(folder);
    th_path record, moved;
    if (th_may_be_kept(key) && th_read_link(th_kept_at(record, TH_VIEW_MOVES, key), moved) > 0)
        copy(folder, moved);
    char *last = strrchr(folder, '/');
    if (name != NULL)
        copy(name, last + 1);
    last[last == folder] = '\0';
    th_to_real_folder(folder);
}

long th_seen_as(char *folder) {
    th_path seen;
    char *start = seen + sizeof seen - 1, name[NAME_MAX + 1];
    *start = '\0';
    while (folder[1] != '\0') {
        th_go_up(folder, name);
        const size_t length = strlen(name);
        if ((size_t)(start - seen) <= length)
            return -ENAMETOOLONG;
        start -= length + 1;
        start[0] = '/';
        memcpy(start + 1, name, length);
    }
    if (*start != '\0')
        copy(folder, start);
    return 0;
}

long th_working_folder(char *folder) {
    folder[0] = '\0';
    TH_PASS_ON(TH_KERNEL(SYS_getcwd, folder, PATH_MAX));
    return folder[0] == '/' ? 0 : -ENOENT;
}

/* A link in /proc leads to an open file, whose path is the kernel's and not the program's. One with
 * no path, such as a pipe or a deleted file, is left to the kernel. */
static long follow_to_open_file(th_place *place, const char *target) {
    struct stat named;
    TH_PASS_ON(TH_KERNEL(SYS_newfstatat, AT_FDCWD, place->path, &place->facts, 0));
    place->exists = true;
    place->is_marked = false;
    place->kind = TH_GROUND;
    if (target[0] != '/' || th_real_lstat(target, &named) < 0 ||
        th_file_key(&named) != th_file_key(&place->facts))
        return 0;
    copy(place->path, target);
    return describe(place, false);
}

static long start_at(th_place *place, int at) {
    copy(place->name, ".");
    place->is_marked = false;
    if (at == AT_FDCWD) {
        TH_PASS_ON(th_working_folder(place->path));
        return describe(place, true);
    }
    th_path target;
    if (th_read_link(th_descriptor_path(place->path, at), target) < 0)
        return -EBADF;
    return follow_to_open_file(place, target);
}

static void start_at_root(th_place *place) {
    copy(place->path, "/");
    copy(place->name, ".");
    place->facts.st_mode = S_IFDIR;
    place->kind = TH_REAL;
    place->exists = true;
}

/* Puts the link's target before `*rest`, which lies at the end of `todo`. */
static long follow(th_place *place, const char *todo, char **rest) {
    th_path target;
    const long length = th_read_link(place->path, target);
    TH_PASS_ON(length);
    if (th_is_within(place->folder, "/proc") && strcmp(place->folder, "/proc") != 0)
        return follow_to_open_file(place, target);
    if (*rest - todo < length)
        return -ENAMETOOLONG;
    *rest -= length;
    memcpy(*rest, target, (size_t)length);
    if (target[0] == '/') {
        start_at_root(place);
        return 0;
    }
    copy(place->path, place->folder);
    return describe(place, true);
}

static long walk(th_place *place, const char *todo, char *rest, int flags) {
    for (int links = 0;;) {
        place->ends_in_slash = *rest == '/';
        rest += strspn(rest, "/");
        if (*rest == '\0')
            return 0;
        if (!place->exists || !S_ISDIR(place->facts.st_mode))
            return place->exists ? -ENOTDIR : -ENOENT;
        const size_t length = strcspn(rest, "/");
        if (length > NAME_MAX)
            return -ENAMETOOLONG;
        copy(place->folder, place->path);
        memcpy(place->name, rest, length);
        place->name[length] = '\0';
        rest += length;
        const bool is_last = rest[strspn(rest, "/")] == '\0';
        if (strcmp(place->name, "..") == 0) {
            th_go_up(place->path, NULL);
            copy(place->name, ".");
        }
        TH_PASS_ON(strcmp(place->name, ".") == 0 ? describe(place, !is_last)
                                                 : look_up(place, !is_last));
        const bool stays =
            flags & TH_THE_NAME_ITSELF || (flags & AT_SYMLINK_NOFOLLOW && *rest == '\0');
        if (place->exists && S_ISLNK(place->facts.st_mode) && !(is_last && stays))
            TH_PASS_ON(++links > MOST_LINKS ? -ELOOP : follow(place, todo, &rest));
    }
}

long th_find(th_place *place, int at, const char *path, int flags) {
    if (path == NULL)
        return -EFAULT;
    th_path todo;
    const size_t size = strlen(path) + 1;
    if (size > sizeof todo)
        return -ENAMETOOLONG;
    if (size == 1 && !(flags & AT_EMPTY_PATH))
        return -ENOENT;
    place->is_marked = false;
    copy(place->folder, "/");
    if (path[0] == '/')
        start_at_root(place);
    else
        TH_PASS_ON(start_at(place, at));
    TH_PASS_ON(walk(place, todo, memcpy(todo + sizeof todo - size, path, size), flags));
    if (strcmp(place->name, ".") == 0 && place->kind == TH_REAL)
        TH_PASS_ON(describe(place, false));
    const bool must_be_folder = place->ends_in_slash && !(flags & TH_THE_NAME_ITSELF);
    return must_be_folder && place->exists && !S_ISDIR(place->facts.st_mode) ? -ENOTDIR : 0;
}

long th_find_existing(th_place *place, int at, const char *path, int flags) {
    TH_PASS_ON(th_find(place, at, path, flags));
    return place->exists ? 0 : -ENOENT;
}
