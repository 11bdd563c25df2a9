/* The board's folder, and the life of the files in it.
 *
 * A file is live while its writer holds a lock on it. The writer's mapping alone keeps that lock,
 * and no child inherits the mapping, so the kernel ends it at exit, exec or kill, and no pid is
 * ever asked about. Whoever finds a file unlocked removes it.
 *
 * A process that finds no room for its file keeps an empty one, a notice, which even a full folder
 * takes. Readers then know that their sums would fall short. */
#ifndef TH_LEDGER_BOARD_FILES_H
#define TH_LEDGER_BOARD_FILES_H

#include "base/status.h"
#include "ledger/board_format.h"

#include <limits.h>

enum { TH_BOARD_NAME_SIZE = 80 };

/* Zero is no file. */
typedef struct th_board_file {
    th_slot *slots;
    size_t slot_count;
    char name[TH_BOARD_NAME_SIZE];
    char path[PATH_MAX];
} th_board_file;

/* These two must not overlap with a fork. A file of no slots is a notice. */
tally_status th_board_file_create(th_board_file *file, size_t slot_count);
tally_status th_board_file_grow(th_board_file *file, size_t slot_count);
/* Returns the mapping, which stays until th_board_unmap, or NULL if there was no file. */
th_slot *th_board_file_unlink(th_board_file *file);
void th_board_unmap(th_slot *slots);
/* Whether somebody has deleted it, as systemd does at a logout. */
bool th_board_file_is_lost(const th_board_file *file);
/* The pid of a notice's writer, or 0 for any other name. */
int64_t th_board_notice_pid(const char *name);

typedef tally_status (*th_file_visitor)(void *context, const char *name, int descriptor,
                                        size_t slot_count);
/* Removes this user's dead files, and shows the live ones to `visit`, which may be NULL. */
tally_status th_board_files_visit(th_file_visitor visit, void *context);

/* Differs between calls and between processes. */
uint64_t th_unique_number(void);

#endif
