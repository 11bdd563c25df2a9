/* Finds what a path means in the view. All paths that come out are the kernel's, with no links. */
#ifndef TH_GUARD_PLACE_H
#define TH_GUARD_PLACE_H

#include "dry_run/guard/store.h"

typedef enum {
    TH_REAL,   /* it was there before, and must not change */
    TH_COPY,   /* the view's copy of such a file */
    TH_MADE,   /* it exists only in the view */
    TH_GROUND, /* it may be changed for real */
} th_kind;

typedef struct {
    th_path folder;          /* that holds the name */
    char name[NAME_MAX + 1]; /* "." if the path ends in no name of its own */
    th_path path;            /* of what the name stands for */
    struct stat facts;
    uint64_t key; /* of a real file or its copy */
    th_kind kind;
    bool exists;
    bool is_marked; /* the folder's changes hold a marked link of this name */
    bool ends_in_slash;
} th_place;

/* Takes AT_SYMLINK_NOFOLLOW and AT_EMPTY_PATH. A missing last name is no error. */
long th_find(th_place *place, int at, const char *path, int flags);
/* With this flag, a slash at the end does not make the last link be followed. */
enum { TH_THE_NAME_ITSELF = 1 << 30 };
/* Here a missing name is an error. */
long th_find_existing(th_place *place, int at, const char *path, int flags);
/* Fills in the rest from `folder` and `name`. */
long th_look_up(th_place *place);

/* Turns a folder's path into its parent's. `name`, unless null, gets its name there. */
void th_go_up(char *folder, char *name);
/* Turns the kernel's path of a folder into the program's. */
long th_seen_as(char *folder);
long th_working_folder(char *folder);

#endif
