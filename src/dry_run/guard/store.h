/* The files that hold the view, as layout.h describes them. */
#ifndef TH_GUARD_STORE_H
#define TH_GUARD_STORE_H

#include "dry_run/guard/kernel.h"

#include <limits.h>
#include <stdbool.h>
#include <stdint.h>

typedef char th_path[PATH_MAX];

/* Ends the process if there is no view: nothing may run unguarded. */
const char *th_store_folder(void);
const char *th_store_cache(void);

bool th_is_within(const char *path, const char *folder);
bool th_ends_with(const char *text, const char *end);
/* Whether the path is one of the store's. */
bool th_is_stored(const char *path);
/* Whether the program may change it for real. */
bool th_is_open_ground(const char *path);

/* `path` may be `folder`. */
long th_join(char *path, const char *folder, const char *name);
long th_read_link(const char *path, char *target);
enum { TH_DESCRIPTOR_PATH_SIZE = 40 };
const char *th_descriptor_path(char path[TH_DESCRIPTOR_PATH_SIZE], long file);

uint64_t th_folder_key(const char *folder);
uint64_t th_file_key(const struct stat *facts);
bool th_may_be_kept(uint64_t key);
void th_will_be_kept(uint64_t key);
/* Writes where `part` of the store keeps this key, and returns `path`. */
char *th_kept_at(char *path, const char *part, uint64_t key);
/* If `path` holds the changes of a real folder, makes it that folder's. */
void th_to_real_folder(char *path);

/* One process at a time changes the view. Signals wait, as their handlers may change it too. */
typedef struct {
    long file;
    uint64_t signals;
} th_turn;
long th_take_turn(th_turn *turn);
/* Returns `result`. */
long th_end_turn(th_turn *turn, long result);

/* The rest need the turn. */

/* Makes or replaces a symbolic link in one step. */
long th_put_link(const char *target, const char *path);
/* Gives `path` the owner, mode and times in `facts`, with the right to write that `real` has. */
void th_imitate(const char *path, const char *real, const struct stat *facts);
/* Finds or makes the folder that takes the changes to `folder`. */
long th_changes_of(const char *folder, char *changes);

#endif
