#include "dry_run/guard/copies.h"

#include <stdio.h>
#include <string.h>
#include <sys/sendfile.h>
#include <unistd.h>

/* copy_file_range shares the blocks where the file system can, but does not cross to another. */
static long copy_range(long from, long to, off_t start, off_t end) {
    while (start < end) {
        off_t written_to = start;
        long count = th_kernel6(SYS_copy_file_range, from, (long)&start, to, (long)&written_to,
                                end - start, 0);
        if (count <= 0) {
            TH_PASS_ON(TH_KERNEL(SYS_lseek, to, start, SEEK_SET));
            count = TH_KERNEL(SYS_sendfile, to, from, &start, end - start);
        }
        if (count <= 0)
            return count;
    }
    return 0;
}

static long copy_all_but_holes(long from, long to, off_t length) {
    for (off_t end = 0; end < length;) {
        const off_t start = TH_KERNEL(SYS_lseek, from, end, SEEK_DATA);
        if (start < 0)
            return start == -ENXIO ? 0 : copy_range(from, to, end, length);
        TH_PASS_ON(end = TH_KERNEL(SYS_lseek, from, start, SEEK_HOLE));
        TH_PASS_ON(copy_range(from, to, start, end < length ? end : length));
    }
    return 0;
}

static long copy_bytes(const char *real, const char *copy, off_t length) {
    if (length == 0)
        return 0;
    struct stat facts;
    TH_PASS_ON(th_real_lstat(copy, &facts));
    const long from = th_real_open(real, O_RDONLY | O_CLOEXEC, 0);
    TH_PASS_ON(from);
    (void)TH_KERNEL(SYS_fchmodat, AT_FDCWD, copy, facts.st_mode | S_IWUSR);
    const long to = th_real_open(copy, O_WRONLY | O_CLOEXEC, 0);
    const long result = to < 0 ? to : copy_all_but_holes(from, to, length);
    th_real_close(from);
    th_real_close(to);
    th_imitate(copy, copy, &facts);
    return result;
}

static long write_draft(const th_place *place, const char *draft, bool is_hollow) {
    if (S_ISLNK(place->facts.st_mode)) {
        th_path target;
        TH_PASS_ON(th_read_link(place->path, target));
        return th_real_symlink(target, draft);
    }
    const long file = th_real_open(draft, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    TH_PASS_ON(file);
    const long sized = TH_KERNEL(SYS_ftruncate, file, place->facts.st_size);
    th_real_close(file);
    return sized < 0 || is_hollow ? sized : copy_bytes(place->path, draft, place->facts.st_size);
}

static long make_copy(const th_place *place, const char *copy, bool is_hollow) {
    th_path path;
    TH_PASS_ON(th_put_link(place->path, th_kept_at(path, TH_VIEW_ORIGINS, place->key)));
    if (is_hollow)
        TH_PASS_ON(th_put_link(place->path, th_kept_at(path, TH_VIEW_HOLLOW, place->key)));
    TH_PASS_ON(th_join(path, th_store_folder(), &TH_VIEW_DRAFT[1]));
    TH_PASS_ON(write_draft(place, path, is_hollow));
    th_imitate(path, place->path, &place->facts);
    th_will_be_kept(place->key);
    return th_real_rename(path, copy);
}

long th_copy(th_place *place, bool will_be_emptied) {
    th_path copy;
    th_turn turn;
    TH_PASS_ON(th_take_turn(&turn));
    const bool is_hollow = will_be_emptied || place->facts.st_size >= TH_HUGE_FILE;
    const bool is_there =
        th_real_lstat(th_kept_at(copy, TH_VIEW_COPIES, place->key), &(struct stat){0}) == 0;
    TH_PASS_ON(th_end_turn(&turn, is_there ? 0 : make_copy(place, copy, is_hollow)));
    memcpy(place->path, copy, strlen(copy) + 1);
    place->kind = TH_COPY;
    return 0;
}

static long fill(const char *record, const char *copy, off_t length) {
    th_path real;
    struct stat facts;
    if (th_read_link(record, real) < 0)
        return 0;
    TH_PASS_ON(th_real_lstat(real, &facts));
    TH_PASS_ON(copy_bytes(real, copy, length < facts.st_size ? length : facts.st_size));
    return th_real_unlink(record, 0);
}

long th_fill(const th_place *place, off_t length) {
    /* A copy that was reached through a descriptor counts as made, so the path decides. */
    th_path record;
    const int copies = snprintf(record, sizeof record, "%s" TH_VIEW_COPIES "/", th_store_folder());
    if (strncmp(place->path, record, (size_t)copies) != 0)
        return 0;
    (void)snprintf(record, sizeof record, "%s" TH_VIEW_HOLLOW "/%.16s", th_store_folder(),
                   place->path + copies);
    if (th_real_lstat(record, &(struct stat){0}) < 0)
        return 0;
    th_turn turn;
    TH_PASS_ON(th_take_turn(&turn));
    return th_end_turn(&turn, fill(record, place->path, length));
}
