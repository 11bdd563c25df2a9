#include "observe/record/output.h"

#include "base/write.h"
#include "observe/trace_format.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

enum { FLAGS = O_WRONLY | O_CREAT | O_CLOEXEC | O_APPEND | O_NOCTTY, MODE = 0666 };
enum { MOST_NAMESAKES = 10000 };

int th_output_name(th_output *output, const char *path) {
    char folder[PATH_MAX] = "";
    if (path[0] != '/' && getcwd(folder, sizeof folder) == NULL)
        return errno;
    const int size =
        snprintf(output->named, PATH_MAX, "%s%s%s", folder, path[0] != '/' ? "/" : "", path);
    (void)snprintf(output->path, sizeof output->path, "%s", output->named);
    return size < PATH_MAX ? 0 : ENAMETOOLONG;
}

static int adopt(th_output *output, int descriptor) {
    if (descriptor < 0)
        return errno;
    /* A program that has closed its standard output would otherwise print into the trace. */
    const int kept = fcntl(descriptor, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
    struct stat file = {0};
    const int error = kept >= 0 && fstat(descriptor, &file) == 0 ? 0 : errno;
    (void)close(descriptor);
    output->is_open = kept >= 0;
    output->descriptor = kept;
    output->device = file.st_dev;
    output->inode = file.st_ino;
    output->size = file.st_size;
    output->is_device = S_ISCHR(file.st_mode);
    return error;
}

/* A process that has replaced itself keeps its pid, and pids come round again. */
static int open_beside(th_output *output) {
    int error = EEXIST;
    for (int namesake = 1; namesake <= MOST_NAMESAKES && error == EEXIST; namesake++) {
        (void)snprintf(output->path, sizeof output->path, namesake > 1 ? "%s.%d.%d" : "%s.%d",
                       output->named, (int)getpid(), namesake);
        error = adopt(output, open(output->path, FLAGS | O_EXCL, MODE));
    }
    return error;
}

bool th_output_holds_other_data(const th_output *output) {
    struct stat file;
    if (stat(output->named, &file) != 0 || !S_ISREG(file.st_mode))
        return false;
    char start[TH_FILE_MAGIC_SIZE];
    const int descriptor = open(output->named, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (descriptor < 0)
        return file.st_size > 0;
    /* Another rank may be writing its header just now, so any part of the magic will do. */
    const ssize_t size = read(descriptor, start, sizeof start);
    (void)close(descriptor);
    return size < 0 || memcmp(start, TH_FILE_MAGIC, (size_t)size) != 0;
}

bool th_output_is_pipe(const th_output *output) {
    struct stat file;
    return stat(output->named, &file) == 0 && S_ISFIFO(file.st_mode);
}

int th_output_open(th_output *output, th_claim claim) {
    if (claim == TH_CLAIM_BESIDE)
        return open_beside(output);
    const int error = adopt(output, open(output->named, FLAGS, MODE));
    if (error != 0)
        return error;
    /* /dev/null has room for everyone. */
    const bool is_taken = !output->is_device && flock(output->descriptor, LOCK_EX | LOCK_NB) != 0 &&
                          errno == EWOULDBLOCK;
    if (is_taken || (claim == TH_CLAIM_IF_EMPTY && output->size > 0)) {
        (void)th_output_close(output);
        return open_beside(output);
    }
    return th_output_rewind(output);
}

/* The program may have closed all descriptors, and opened a file of its own under our number. */
static bool is_still_ours(const th_output *output) {
    struct stat file;
    return output->is_open && fstat(output->descriptor, &file) == 0 &&
           file.st_dev == output->device && file.st_ino == output->inode;
}

int th_output_rewind(th_output *output) {
    if (!is_still_ours(output))
        return EBADF;
    /* A pipe or a device cannot be cut, and says EINVAL. */
    if (output->size > 0 && ftruncate(output->descriptor, 0) != 0 && errno != EINVAL)
        return errno;
    output->size = 0;
    return 0;
}

int th_output_write(th_output *output, const void *bytes, size_t size) {
    if (!is_still_ours(output))
        return EBADF;
    const int error = th_write_quietly(output->descriptor, bytes, size);
    if (error == 0)
        output->size += (off_t)size;
    else if (ftruncate(output->descriptor, output->size) != 0)
        return error; /* readers stop at a chunk that is cut short */
    return error;
}

int th_output_close(th_output *output) {
    const int error = is_still_ours(output) && close(output->descriptor) != 0 ? errno : 0;
    output->is_open = false;
    return error;
}
