#include "scratch.h"

#include "check.h"

#include <dirent.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

static char folder[] = "/tmp/tallyheap-test-XXXXXX";
static pid_t maker;

static void remove_folder(void) {
    DIR *listing = maker == getpid() ? opendir(folder) : NULL;
    if (listing == NULL)
        return;
    for (const struct dirent *entry; (entry = readdir(listing)) != NULL;)
        (void)unlinkat(dirfd(listing), entry->d_name, 0);
    closedir(listing);
    rmdir(folder);
}

const char *scratch_folder(void) {
    if (maker == 0) {
        maker = getpid();
        require(mkdtemp(folder) != NULL && setenv("TALLYHEAP_BOARD", folder, 1) == 0);
        require(atexit(remove_folder) == 0);
    }
    return folder;
}

const char *scratch_path(const char *name) {
    static _Thread_local char path[256];
    snprintf(path, sizeof path, "%s/%s", scratch_folder(), name);
    return path;
}

const char *scratch_file(const char *name, const void *bytes, size_t size) {
    const char *path = scratch_path(name);
    const int file = open(path, O_WRONLY | O_CREAT, 0600);
    require(file >= 0 && write(file, bytes, size) == (ssize_t)size);
    require(ftruncate(file, (off_t)size) == 0 && close(file) == 0);
    return path;
}

pid_t fork_mortal(void) {
    fflush(NULL);
    const pid_t child = fork();
    require(child >= 0);
    if (child == 0) {
        signal(SIGSEGV, SIG_DFL); /* cmocka's handler would go on with the next test */
        signal(SIGBUS, SIG_DFL);
        alarm(120);
    }
    return child;
}

int status_of_child(pid_t child) {
    int status = 0;
    require(waitpid(child, &status, 0) == child);
    return status;
}
