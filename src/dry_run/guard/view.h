/* The system calls on paths, as they work in the view. */
#ifndef TH_GUARD_VIEW_H
#define TH_GUARD_VIEW_H

#include "dry_run/guard/place.h"

#include <dirent.h>

/* opening.c */
long th_open(int at, const char *path, int flags, mode_t mode);
/* For a descriptor whose writes the guard will not see. */
long th_open_at_once(int at, const char *path, int flags, mode_t mode);
/* A huge real file that is opened for update is at first opened for reading, with these flags. */
enum { TH_PUT_OFF = O_SYNC | O_NONBLOCK };
bool th_is_put_off(int file);
/* Moves such a descriptor to the file's copy. Returns whether it was one, and now is writable. */
bool th_catch_up(int file);
/* Makes `file` lead to the view's copy of its file, opened with `flags`, at the same position. */
long th_reopen(int file, int flags);
long th_truncate(const char *path, off_t length);
/* Finds a file whose bytes the kernel is about to read. */
long th_find_whole(th_place *place, int at, const char *path, int flags);

/* facts.c */
long th_stat(int at, const char *path, struct stat *facts, int flags);
long th_statx(int at, const char *path, int flags, unsigned mask, struct statx *facts);
long th_access(int at, const char *path, int mode, int flags);
long th_readlink(int at, const char *path, char *target, size_t size);
long th_realpath(const char *path, char *seen);
long th_getcwd(char *seen, size_t size);
/* Makes a system call that changes no file, and whose first argument is a path. */
long th_ask(long number, const char *path, int flags, long b, long c, long d);
long th_chmod(int at, const char *path, mode_t mode, int flags);
long th_chown(int at, const char *path, uid_t owner, gid_t group, int flags);
long th_utimens(int at, const char *path, const struct timespec *times, int flags);
/* `number` is SYS_lsetxattr or SYS_lremovexattr, and `rest` their arguments after the path. */
long th_change_attribute(long number, int at, const char *path, int flags, const long rest[4]);

/* names.c */
/* Needs the turn. Makes `place->path` a free path at which to create the missing name. */
long th_make_way(th_place *place);
/* Needs the turn. Takes the result of that creation, and returns it. */
long th_made(const th_place *place, long result);
long th_mkdir(int at, const char *path, mode_t mode);
long th_mknod(int at, const char *path, mode_t mode, dev_t device);
long th_symlink(const char *target, int at, const char *path);
long th_link(int from_at, const char *from, int to_at, const char *to, int flags);
long th_unlink(int at, const char *path, int flags);
long th_rename(int from_at, const char *from, int to_at, const char *to, unsigned flags);

/* entries.c */
bool th_is_dots(const char *name);
/* A result other than zero ends the listing, and is returned. */
typedef long th_visit(const struct dirent *entry, void *context);
/* The names that the kernel has in this open folder. */
long th_list_real(long folder, th_visit *visit, void *context);
long th_list(const char *folder, th_visit *visit, void *context);

/* system_calls.c */
/* Makes any system call in the view. */
long th_system_call(long number, const long arguments[6]);

#endif
