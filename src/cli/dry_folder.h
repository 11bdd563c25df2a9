/* A trial's temporary folder, which holds its notes, its traces and its view of the files. */
#ifndef TH_CLI_DRY_FOLDER_H
#define TH_CLI_DRY_FOLDER_H

#include <limits.h>
#include <stdbool.h>

/* What the program printed, where that is hidden. */
#define TH_DRY_OUTPUT_FILE "output"

typedef struct th_dry_name {
    char text[2 * PATH_MAX];
} th_dry_name;

th_dry_name th_dry_name_in(const char *folder, const char *name);
/* False, with errno set, if it cannot. `folder` may have been made even so. */
bool th_dry_make_folder(char folder[PATH_MAX]);
void th_dry_remove_folder(const char *folder);

#endif
