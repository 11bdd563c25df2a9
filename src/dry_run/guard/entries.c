/* The names in a folder of the view. */
#include "dry_run/guard/view.h"

#include <string.h>

long th_list_real(long folder, th_visit *visit, void *context) {
    /* The spare entry is for those who read a whole struct from the last record. */
    struct dirent records[16] = {0};
    for (;;) {
        const long size =
            TH_KERNEL(SYS_getdents64, folder, records, sizeof records - sizeof *records);
        if (size <= 0)
            return size;
        for (const char *at = (char *)records; at < (char *)records + size;) {
            const struct dirent *entry = (const struct dirent *)at;
            const long result = visit(entry, context);
            if (result != 0)
                return result;
            at += entry->d_reclen;
        }
    }
}

typedef struct {
    th_visit *visit;
    void *context;
    long changes; /* the open folder, if there is one */
    th_place place;
} listing;

bool th_is_dots(const char *name) {
    return strcmp(name, ".") == 0 || strcmp(name, "..") == 0;
}

/* A script that clears /tmp or ~/.cache must not come upon the dry run's own folders. */
static bool is_hidden(listing *list, const struct dirent *entry) {
    char *path = list->place.path;
    return (entry->d_type == DT_DIR || entry->d_type == DT_UNKNOWN) &&
           th_join(path, list->place.folder, entry->d_name) == 0 &&
           (strcmp(path, th_store_folder()) == 0 || strcmp(path, th_store_cache()) == 0);
}

static long visit_real(const struct dirent *entry, void *context) {
    listing *list = context;
    struct stat facts;
    if (list->changes >= 0 &&
        (th_is_dots(entry->d_name) ||
         TH_KERNEL(SYS_newfstatat, list->changes, entry->d_name, &facts, AT_SYMLINK_NOFOLLOW) == 0))
        return 0;
    return is_hidden(list, entry) ? 0 : list->visit(entry, list->context);
}

static long visit_changed(const struct dirent *entry, void *context) {
    listing *list = context;
    if (th_is_dots(entry->d_name) || (entry->d_type != DT_LNK && entry->d_type != DT_UNKNOWN))
        return list->visit(entry, list->context);
    memcpy(list->place.name, entry->d_name, strlen(entry->d_name) + 1);
    if (th_look_up(&list->place) < 0 || !list->place.exists)
        return 0;
    struct dirent meant = *entry;
    meant.d_type = (unsigned char)IFTODT(list->place.facts.st_mode);
    meant.d_ino = list->place.facts.st_ino;
    return list->visit(&meant, list->context);
}

long th_list(const char *folder, th_visit *visit, void *context) {
    enum { FLAGS = O_RDONLY | O_DIRECTORY | O_CLOEXEC };
    listing list = {.visit = visit, .context = context, .changes = -1};
    memcpy(list.place.folder, folder, strlen(folder) + 1);
    const long opened = th_real_open(folder, FLAGS, 0);
    TH_PASS_ON(opened);
    const uint64_t key = th_folder_key(folder);
    if (th_may_be_kept(key))
        list.changes = th_real_open(th_kept_at(list.place.path, TH_VIEW_CHANGES, key), FLAGS, 0);
    long result = list.changes == -1 || list.changes == -ENOENT ? 0 : list.changes;
    if (list.changes >= 0)
        result = th_list_real(list.changes, visit_changed, &list);
    if (result == 0)
        result = th_list_real(opened, th_is_stored(folder) ? visit_changed : visit_real, &list);
    th_real_close(opened);
    if (list.changes >= 0)
        th_real_close(list.changes);
    return result;
}
