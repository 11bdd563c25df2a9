/* Adds, removes and moves names. Each call holds the turn from its first look to its last change.
 */
#include "dry_run/guard/view.h"

#include <stdio.h>
#include <string.h>
#include <unistd.h>

#define IN_TURN(call)                                                                              \
    th_turn turn;                                                                                  \
    TH_PASS_ON(th_take_turn(&turn));                                                               \
    return th_end_turn(&turn, call)

static bool is_folder(const th_place *place) {
    return place->exists && S_ISDIR(place->facts.st_mode);
}

static bool has_no_name(const th_place *place) {
    return strcmp(place->name, ".") == 0;
}

/* Where the changes of the place's folder hold its name. */
static long entry_of(const th_place *place, char *entry) {
    if (th_real_access(place->folder, W_OK) == -EROFS)
        return -EROFS;
    TH_PASS_ON(th_changes_of(place->folder, entry));
    TH_PASS_ON(th_real_access(entry, W_OK | X_OK));
    return th_join(entry, entry, place->name);
}

static long mark(const char *entry, const char *real) {
    char target[sizeof TH_VIEW_MARK + PATH_MAX];
    (void)snprintf(target, sizeof target, TH_VIEW_MARK "%s", real);
    return th_put_link(target, entry);
}

static long mark_as(const char *entry, const th_place *real) {
    if (real->kind == TH_REAL)
        return mark(entry, real->path);
    th_path record, origin;
    TH_PASS_ON(th_read_link(th_kept_at(record, TH_VIEW_ORIGINS, real->key), origin));
    return mark(entry, origin);
}

static bool hides_real_name(const th_place *place) {
    th_path path;
    return !th_is_stored(place->folder) && th_join(path, place->folder, place->name) == 0 &&
           th_real_lstat(path, &(struct stat){0}) == 0;
}

long th_make_way(th_place *place) {
    TH_PASS_ON(entry_of(place, place->path));
    return place->is_marked ? th_real_unlink(place->path, 0) : 0;
}

long th_made(const th_place *place, long result) {
    if (result < 0 && place->is_marked && hides_real_name(place))
        (void)mark(place->path, "");
    return result;
}

static long find_free(th_place *place, int at, const char *path, bool is_for_folder) {
    TH_PASS_ON(th_find(place, at, path, TH_THE_NAME_ITSELF));
    if (place->exists || (place->ends_in_slash && !is_for_folder))
        return place->exists ? -EEXIST : -ENOENT;
    return place->kind == TH_GROUND ? 0 : th_make_way(place);
}

static long make(long number, int at, const char *path, long a, long b) {
    th_place place;
    TH_PASS_ON(find_free(&place, at, path, number == SYS_mkdirat));
    return th_made(&place, number == SYS_symlinkat ? TH_KERNEL(number, a, AT_FDCWD, place.path)
                                                   : TH_KERNEL(number, AT_FDCWD, place.path, a, b));
}

long th_mkdir(int at, const char *path, mode_t mode) {
    IN_TURN(make(SYS_mkdirat, at, path, mode, 0));
}

long th_mknod(int at, const char *path, mode_t mode, dev_t device) {
    IN_TURN(make(SYS_mknodat, at, path, mode, (long)device));
}

long th_symlink(const char *target, int at, const char *path) {
    IN_TURN(make(SYS_symlinkat, at, path, (long)target, 0));
}

static long add_link(int from_at, const char *from_path, int to_at, const char *to_path,
                     int flags) {
    th_place from, to;
    const int following = flags & AT_SYMLINK_FOLLOW ? 0 : AT_SYMLINK_NOFOLLOW;
    TH_PASS_ON(th_find_existing(&from, from_at, from_path, following | (flags & AT_EMPTY_PATH)));
    TH_PASS_ON(find_free(&to, to_at, to_path, false));
    const bool is_nameless = th_is_within(from.path, "/proc") && from.facts.st_nlink == 0;
    if (is_folder(&from))
        return th_made(&to, -EPERM);
    if ((from.kind == TH_GROUND) != (to.kind == TH_GROUND) && !is_nameless)
        return th_made(&to, -EXDEV);
    if (from.kind == TH_REAL || from.kind == TH_COPY)
        return th_made(&to, mark_as(to.path, &from));
    return th_made(&to, TH_KERNEL(SYS_linkat, AT_FDCWD, from.path, AT_FDCWD, to.path,
                                  is_nameless ? AT_SYMLINK_FOLLOW : 0));
}

long th_link(int from_at, const char *from, int to_at, const char *to, int flags) {
    IN_TURN(add_link(from_at, from, to_at, to, flags));
}

static long refuse_any_name(const struct dirent *entry, void *context) {
    (void)context;
    return th_is_dots(entry->d_name) ? 0 : -ENOTEMPTY;
}

/* `entry` is gone, or is a file or link that may go. */
static long leave_no_name(const th_place *place, const char *entry) {
    if (hides_real_name(place))
        return mark(entry, "");
    const long result = th_real_unlink(entry, 0);
    return result == -ENOENT ? 0 : result;
}

/* The last name is "." or "..", and slashes may follow it. */
static bool ends_in_parent(const char *path) {
    const char *last = strrchr(path, '.');
    return last != NULL && last > path && last[-1] == '.';
}

static long remove_name(int at, const char *path, int flags) {
    th_place place;
    TH_PASS_ON(th_find_existing(&place, at, path, TH_THE_NAME_ITSELF));
    const bool wants_folder = flags & AT_REMOVEDIR;
    if (has_no_name(&place))
        return !wants_folder ? -EISDIR : ends_in_parent(path) ? -ENOTEMPTY : -EINVAL;
    if (is_folder(&place) ? !wants_folder : wants_folder || place.ends_in_slash)
        return is_folder(&place) ? -EISDIR : -ENOTDIR;
    if (place.kind == TH_GROUND)
        return th_real_unlink(place.path, flags);
    th_path entry;
    TH_PASS_ON(entry_of(&place, entry));
    if (wants_folder)
        TH_PASS_ON(place.kind == TH_MADE ? th_real_unlink(entry, AT_REMOVEDIR)
                                         : th_list(place.path, refuse_any_name, NULL));
    return leave_no_name(&place, entry);
}

long th_unlink(int at, const char *path, int flags) {
    IN_TURN(remove_name(at, path, flags));
}

static bool lies_in(const th_place *inner, const th_place *outer) {
    th_path folder;
    memcpy(folder, inner->folder, strlen(inner->folder) + 1);
    for (int depth = 0; is_folder(outer) && folder[1] != '\0' && depth < PATH_MAX; depth++) {
        if (strcmp(folder, outer->path) == 0)
            return true;
        th_go_up(folder, NULL);
    }
    return false;
}

/* Returns 1 if both names are of one file, which leaves nothing to do. */
static long check_rename(const th_place *from, const th_place *to, unsigned flags) {
    if (has_no_name(from) || has_no_name(to))
        return -EBUSY;
    if (!from->exists)
        return -ENOENT;
    if (to->exists && flags & RENAME_NOREPLACE)
        return -EEXIST;
    if (!is_folder(from) && (from->ends_in_slash || to->ends_in_slash))
        return -ENOTDIR;
    if ((from->kind == TH_GROUND) != (to->kind == TH_GROUND))
        return -EXDEV;
    if (lies_in(to, from) || lies_in(from, to))
        return lies_in(to, from) ? -EINVAL : -ENOTEMPTY;
    if (!to->exists)
        return 0;
    if (th_file_key(&from->facts) == th_file_key(&to->facts))
        return 1;
    if (is_folder(from) != is_folder(to))
        return is_folder(to) ? -EISDIR : -ENOTDIR;
    return is_folder(to) ? th_list(to->path, refuse_any_name, NULL) : 0;
}

typedef struct {
    const char *from, *to;
} move;

static long follow_move(const struct dirent *entry, void *context) {
    const move *moved = context;
    th_path record, old, new;
    (void)snprintf(record, sizeof record, "%s" TH_VIEW_MOVES "/%s", th_store_folder(),
                   entry->d_name);
    if (th_read_link(record, old) < 0 || !th_is_within(old, moved->from) ||
        strcmp(old, moved->from) == 0)
        return 0;
    TH_PASS_ON(th_join(new, moved->to, old + strlen(moved->from) + 1));
    return th_put_link(new, record);
}

/* Real folders know their parents by path, and may have been moved into this one. */
static long rename_made_folder(const char *from, const char *to) {
    TH_PASS_ON(th_real_rename(from, to));
    th_path moves;
    TH_PASS_ON(th_join(moves, th_store_folder(), &TH_VIEW_MOVES[1]));
    const long folder = th_real_open(moves, O_RDONLY | O_DIRECTORY | O_CLOEXEC, 0);
    TH_PASS_ON(folder);
    const long result = th_list_real(folder, follow_move, &(move){from, to});
    th_real_close(folder);
    return result;
}

/* huggingface_hub and torch.hub give a download its name once it is whole. */
static void stamp_download(const th_place *from) {
    if (!th_ends_with(from->name, ".incomplete") && !th_ends_with(from->name, ".partial"))
        return;
    th_path stamp;
    (void)snprintf(stamp, sizeof stamp, TH_VIEW_STAMP_FORMAT,
                   TH_VIEW_STAMP(th_store_folder(), &from->facts));
    (void)th_real_symlink(from->name, stamp);
}

static long move_entry(const th_place *from, const th_place *to, const char *old, const char *new) {
    if (from->kind == TH_MADE && !is_folder(from)) {
        stamp_download(from);
        return th_real_rename(old, new);
    }
    if (from->kind == TH_MADE) {
        if (to->is_marked)
            TH_PASS_ON(th_real_unlink(new, 0));
        return rename_made_folder(old, new);
    }
    if (is_folder(to) && to->kind == TH_MADE)
        TH_PASS_ON(th_real_unlink(new, AT_REMOVEDIR));
    TH_PASS_ON(mark_as(new, from));
    if (!is_folder(from))
        return 0;
    th_path record;
    const uint64_t key = th_folder_key(from->path);
    th_will_be_kept(key);
    return th_put_link(new, th_kept_at(record, TH_VIEW_MOVES, key));
}

static long move_name(int from_at, const char *from_path, int to_at, const char *to_path,
                      unsigned flags) {
    if (flags & ~(unsigned)RENAME_NOREPLACE)
        return -EINVAL; /* as on NFS */
    th_place from, to;
    TH_PASS_ON(th_find(&from, from_at, from_path, TH_THE_NAME_ITSELF));
    TH_PASS_ON(th_find(&to, to_at, to_path, TH_THE_NAME_ITSELF));
    const long checked = check_rename(&from, &to, flags);
    if (checked != 0)
        return checked < 0 ? checked : 0;
    if (from.kind == TH_GROUND)
        return th_real_rename(from.path, to.path);
    th_path old, new;
    TH_PASS_ON(entry_of(&from, old));
    TH_PASS_ON(entry_of(&to, new));
    TH_PASS_ON(move_entry(&from, &to, old, new));
    return leave_no_name(&from, old);
}

long th_rename(int from_at, const char *from, int to_at, const char *to, unsigned flags) {
    IN_TURN(move_name(from_at, from, to_at, to, flags));
}
