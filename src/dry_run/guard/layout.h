/* What the guard's library and the command share: where the view lies, and how it is written.
 *
 * A real folder or file never moves. What a program changes about one is kept under its key, so a
 * descriptor or a working folder stays good whatever is renamed. Folders that a program makes are
 * ordinary folders inside those changes. */
#ifndef TH_GUARD_LAYOUT_H
#define TH_GUARD_LAYOUT_H

#define TH_GUARD_LIBRARY "libtallyheap_guard.so"
/* The dry runs' own lasting folder, which is written for real. */
#define TH_GUARD_CACHE_VARIABLE "_TALLYHEAP_DRY_CACHE"
/* Set until the first program has moved the descriptors that it inherited into the view. */
#define TH_GUARD_FIRST_VARIABLE "_TALLYHEAP_DRY_FIRST"

/* All of these are in the run's folder. */
#define TH_VIEW "/view"
/* KEY/: the names that were added to a real folder, replaced in it or removed from it. */
#define TH_VIEW_CHANGES TH_VIEW "/changes"
/* KEY: a link to that real folder. */
#define TH_VIEW_FOLDERS TH_VIEW "/folders"
/* KEY: a link to the name that a real folder was renamed to. */
#define TH_VIEW_MOVES TH_VIEW "/moves"
/* FILE: the copy of a real file, by device and inode, so that all of its hard links share it. */
#define TH_VIEW_COPIES TH_VIEW "/copies"
/* FILE: a link to that real file. */
#define TH_VIEW_ORIGINS TH_VIEW "/origins"
/* FILE: the same, for as long as the real file's bytes are missing from the copy. */
#define TH_VIEW_HOLLOW TH_VIEW "/hollow"
/* STAMP: a file in this state is a finished download. */
#define TH_VIEW_DOWNLOADS TH_VIEW "/downloads"
/* Sockets under short names, and beside each a link to the name that the program gave it. */
#define TH_VIEW_SOCKETS TH_VIEW "/sockets"
#define TH_VIEW_LOCK TH_VIEW "/lock"
#define TH_VIEW_DRAFT TH_VIEW "/draft"
/* One bit for many keys. If it is clear, nothing is kept under any of them. */
#define TH_VIEW_HINTS TH_VIEW "/hints"
enum { TH_VIEW_HINTS_SIZE = 1 << 17 };

#define TH_VIEW_STAMP_FORMAT "%s" TH_VIEW_DOWNLOADS "/%jx-%jx-%jx-%lx"
#define TH_VIEW_STAMP(folder, facts)                                                               \
    (folder), (uintmax_t)(facts)->st_ino, (uintmax_t)(facts)->st_size,                             \
        (uintmax_t)(facts)->st_mtim.tv_sec, (facts)->st_mtim.tv_nsec

/* A symbolic link that starts with this stands for the real path that follows. If none follows, the
 * name was removed. */
#define TH_VIEW_MARK "\001tallyheap\001"

/* The sixth argument of the guard's own system calls, by which the filter lets them pass. */
#define TH_GUARD_PASS 0x74616c6cU

#endif
