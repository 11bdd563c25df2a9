#include "cli/run_record.h"

#include "cli/arguments.h"
#include "cli/left_out.h"
#include "cli/output.h"
#include "observe/record/recorder.h"
#include "observe/trace_format.h"

#include <tallyheap/events.h>

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

static const char *library_mode(const char *stacks) {
    if (!stacks || strcmp(stacks, "python") == 0)
        return "auto";
    return strcmp(stacks, "native") == 0 || strcmp(stacks, "none") == 0 ? stacks : NULL;
}

static bool write_empty_trace(const char *path, const char *options) {
    return tally_record_start(path, options) == TALLY_OK && tally_record_stop() == TALLY_OK;
}

static bool holds_trace_or_nothing(int descriptor) {
    char start[TH_FILE_MAGIC_SIZE];
    const ssize_t size = pread(descriptor, start, sizeof start, 0);
    return size >= 0 && memcmp(start, TH_FILE_MAGIC, (size_t)size) == 0;
}

/* Each rank may have a `tallyheap run` of its own, so all of this happens under the file's lock. */
static const char *clear_open_file(th_run_record *record, int descriptor) {
    if (flock(descriptor, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
        th_print_error("%s is in use by another process, so expect this trace in %s.PID",
                       record->path, record->path);
    } else if (!holds_trace_or_nothing(descriptor)) {
        return "it exists and is not a trace, so it is not replaced";
    } else if (ftruncate(descriptor, 0) != 0 ||
               /* A trial finds a full disk now, and not after a long job. */
               write(descriptor, TH_FILE_MAGIC, 1) != 1 || ftruncate(descriptor, 0) != 0) {
        return strerror(errno);
    }
    struct stat file;
    if (fstat(descriptor, &file) != 0)
        return strerror(errno);
    record->began = file.st_mtim;
    return NULL;
}

/* Processes claim the file by finding it empty, and put their own files beside it. */
static const char *clear_file(th_run_record *record) {
    struct stat file;
    if (stat(record->path, &file) == 0 && !S_ISREG(file.st_mode))
        return "it is not a regular file";
    const int descriptor = open(record->path, O_RDWR | O_CREAT | O_CLOEXEC, 0666);
    if (descriptor < 0)
        return strerror(errno);
    const char *obstacle = clear_open_file(record, descriptor);
    close(descriptor);
    return obstacle;
}

static const char *set_order(const char *path, const char *options) {
    char folder[PATH_MAX] = "";
    char *order = NULL;
    const bool is_set = (path[0] == '/' || getcwd(folder, sizeof folder)) &&
                        asprintf(&order, "%d;%s;%s%s%s", (int)getpid(), options, folder,
                                 path[0] == '/' ? "" : "/", path) >= 0 &&
                        setenv(TH_RECORD_VARIABLE, order, 1) == 0;
    const char *obstacle = is_set ? NULL : strerror(errno);
    free(order);
    return obstacle;
}

bool th_run_record_prepare(th_run_record *record) {
    const char *mode = library_mode(record->stacks);
    if (!record->path && !record->observes && (record->stacks || record->last))
        return !th_usage_error("run", "--stacks and --last need --record FILE or --observe");
    if (!mode)
        return !th_usage_error("run", "--stacks is python, native or none, not '%s'",
                               record->stacks);
    char options[64];
    /* For the flight recorder that the Python package runs while nothing else is recorded. */
    snprintf(options, sizeof options, "%s;%" PRIu64, record->stacks ? record->stacks : "python",
             record->last);
    if (setenv("_TALLYHEAP_OBSERVE", record->observes ? options : "", 1) != 0)
        return !th_print_error("%s", strerror(errno));
    if (!record->path)
        return true;
    snprintf(options, sizeof options, "stacks:%s,last:%" PRIu64, mode, record->last);
    /* The library reads its order once, at the trial, so this process obeys none. */
    unsetenv(TH_RECORD_VARIABLE);
    const char *obstacle =
        write_empty_trace("/dev/null", options) ? clear_file(record) : tally_last_error();
    if (!obstacle)
        obstacle = set_order(record->path, options);
    if (obstacle)
        th_print_error("--record %s: %s", record->path, obstacle);
    return !obstacle;
}

static bool is_not_before(struct timespec time, struct timespec start) {
    return time.tv_sec != start.tv_sec ? time.tv_sec > start.tv_sec : time.tv_nsec >= start.tv_nsec;
}

/* The program may write a file of its own under such a name, which must not be renamed. */
static bool is_trace_of_this_run(const th_run_record *record, const char *path) {
    struct stat file;
    if (stat(path, &file) != 0 || !S_ISREG(file.st_mode) || !file.st_size ||
        !is_not_before(file.st_mtim, record->began))
        return false;
    const int descriptor = open(path, O_RDONLY | O_CLOEXEC);
    if (descriptor < 0)
        return false;
    const bool is_trace = holds_trace_or_nothing(descriptor);
    close(descriptor);
    return is_trace;
}

/* Counts the files named FILE.PID, and gives the path of one of them. */
static size_t find_children(const th_run_record *record, char found[PATH_MAX]) {
    const char *slash = strrchr(record->path, '/');
    const char *name = slash ? slash + 1 : record->path;
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%.*s.", (int)(name - record->path), record->path);
    DIR *folder = opendir(path);
    if (!folder)
        return 0;
    size_t count = 0;
    for (const struct dirent *entry = readdir(folder); entry; entry = readdir(folder)) {
        if (strncmp(entry->d_name, name, strlen(name)) != 0)
            continue;
        const char *suffix = entry->d_name + strlen(name);
        if (suffix[0] == '.' && suffix[1] && !suffix[strspn(suffix, ".0123456789")] &&
            snprintf(path, sizeof path, "%s%s", record->path, suffix) < PATH_MAX &&
            is_trace_of_this_run(record, path)) {
            memcpy(found, path, PATH_MAX);
            count++;
        }
    }
    closedir(folder);
    return count;
}

void th_run_record_conclude(const th_run_record *record) {
    struct stat file;
    if (!record->path || stat(record->path, &file) != 0)
        return;
    char child[PATH_MAX];
    size_t children = find_children(record, child);
    bool has_events = file.st_size > 0;
    /* The program was only a launcher, such as a shell script. */
    if (!has_events && children == 1 && rename(child, record->path) == 0) {
        has_events = true;
        children = 0;
    }
    if (!has_events && !write_empty_trace(record->path, NULL))
        th_print_error("%s", tally_last_error());
    if (children > 0)
        th_print_error("recorded %zu child %s to %s.PID", children,
                       children == 1 ? "process" : "processes", record->path);
    if (has_events && !TH_HAS_ALL_COMMANDS)
        th_print_error("recorded to %s; this build cannot read it, see 'tallyheap --help'",
                       record->path);
    else if (has_events)
        th_print_error("recorded to %s; next, try: tallyheap report %s", record->path,
                       record->path);
    else if (children == 0)
        th_print_error("%s holds no events: nothing was recorded", record->path);
}
