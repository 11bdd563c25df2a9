#include "dry_run/order.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

void th_dry_note(const char *kind, const char *text) {
    const char *folder = getenv(TH_DRY_FOLDER_VARIABLE);
    if (folder == NULL)
        return;
    const int callers_errno = errno;
    char path[PATH_MAX], line[PIPE_BUF];
    (void)snprintf(path, sizeof path, "%s/" TH_DRY_NOTES_FILE, folder);
    (void)snprintf(line, sizeof line, "%s %d %s", kind, (int)getpid(), text);
    const size_t length = strlen(line);
    for (char *at = line; (at = strchr(at, '\n')) != NULL;)
        *at = ' ';
    line[length] = '\n';
    const int file = open(path, O_WRONLY | O_APPEND | O_CLOEXEC);
    if (file >= 0 && write(file, line, length + 1) < 0)
        perror("tallyheap: cannot write a note of the dry run");
    if (file >= 0)
        (void)close(file);
    errno = callers_errno;
}

void th_dry_stop(const char *reason) {
    if (getenv(TH_DRY_FOLDER_VARIABLE) == NULL)
        (void)fprintf(stderr, "tallyheap: %s\n", reason);
    th_dry_note(TH_DRY_STOP, reason);
    _exit(2);
}
