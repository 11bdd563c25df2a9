#include "cli/dry_folder.h"

#include "dry_run/order.h"

#include <fcntl.h>
#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

enum { OPEN_FOLDERS = 32 };

th_dry_name th_dry_name_in(const char *folder, const char *name) {
    th_dry_name joined;
    snprintf(joined.text, sizeof joined.text, "%s/%s", folder, name);
    return joined;
}

bool th_dry_make_folder(char folder[PATH_MAX]) {
    const char *temporary = getenv("TMPDIR");
    th_dry_name pattern =
        th_dry_name_in(temporary && *temporary ? temporary : "/tmp", "tallyheap-dry-XXXXXX");
    if (!mkdtemp(pattern.text) || !realpath(pattern.text, folder))
        return false;
    int notes = creat(th_dry_name_in(folder, TH_DRY_NOTES_FILE).text, 0600);
    return notes >= 0 && close(notes) == 0 &&
           mkdir(th_dry_name_in(folder, TH_DRY_TRACES_FOLDER).text, 0700) == 0;
}

static int open_up(const char *name, const struct stat *facts, int type, struct FTW *place) {
    (void)facts, (void)place;
    return type == FTW_D || type == FTW_DNR ? (void)chmod(name, 0700), 0 : 0;
}

static int remove_entry(const char *name, const struct stat *facts, int type, struct FTW *place) {
    (void)facts, (void)type, (void)place;
    (void)remove(name);
    return 0;
}

void th_dry_remove_folder(const char *folder) {
    nftw(folder, open_up, OPEN_FOLDERS, FTW_PHYS | FTW_MOUNT);
    nftw(folder, remove_entry, OPEN_FOLDERS, FTW_DEPTH | FTW_PHYS | FTW_MOUNT);
}
