#include "cli/atomic_file.h"

#include "cli/output.h"

#include <errno.h>
#include <limits.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* A collector of metrics ignores a file with this ending. */
#define TEMPORARY_SUFFIX ".XXXXXX.tmp"

static char target[PATH_MAX], temporary_path[PATH_MAX + sizeof TEMPORARY_SUFFIX];

bool th_check_output(const char *path, char *const *inputs) {
    struct stat output, input;
    if ((strcmp(path, "-") == 0 ? fstat(STDOUT_FILENO, &output) : stat(path, &output)) != 0 ||
        !S_ISREG(output.st_mode))
        return true;
    for (; *inputs; inputs++) {
        int failed =
            strcmp(*inputs, "-") == 0 ? fstat(STDIN_FILENO, &input) : stat(*inputs, &input);
        if (!failed && input.st_dev == output.st_dev && input.st_ino == output.st_ino) {
            th_print_error("will not write %s: it is the input %s", path, *inputs);
            return false;
        }
    }
    return true;
}

static void remove_temporary(void) {
    if (temporary_path[0])
        unlink(temporary_path);
    temporary_path[0] = '\0';
}

static void remove_temporary_and_die(int signal_number) {
    remove_temporary();
    raise(signal_number);
}

static void guard_temporary(void) {
    static const int endings[] = {SIGINT, SIGTERM, SIGHUP};
    const struct sigaction action = {.sa_handler = remove_temporary_and_die,
                                     .sa_flags = (int)SA_RESETHAND};
    for (size_t i = 0; i < TH_COUNT(endings); i++) {
        struct sigaction before;
        if (sigaction(endings[i], NULL, &before) == 0 && before.sa_handler == SIG_DFL)
            sigaction(endings[i], &action, NULL);
    }
    signal(SIGXFSZ, SIG_IGN); /* the write fails instead */
    at_quick_exit(remove_temporary);
}

static FILE *create_temporary(const char *path, const struct stat *existing) {
    if (!realpath(path, target))
        snprintf(target, sizeof target, "%s", path);
    guard_temporary();
    snprintf(temporary_path, sizeof temporary_path, "%s" TEMPORARY_SUFFIX, target);
    int descriptor = mkstemps(temporary_path, sizeof ".tmp" - 1);
    if (descriptor < 0) {
        temporary_path[0] = '\0';
        return NULL;
    }
    mode_t mask = umask(0);
    umask(mask);
    /* Some file systems have no modes. */
    (void)fchmod(descriptor, existing ? existing->st_mode & 0777 : 0666 & ~mask);
    return fdopen(descriptor, "w");
}

FILE *th_atomic_file_open(const char *path) {
    if (strcmp(path, "-") == 0)
        return stdout;
    struct stat facts;
    bool exists = stat(path, &facts) == 0;
    FILE *file = exists && !S_ISREG(facts.st_mode) ? fopen(path, "w")
                                                   : create_temporary(path, exists ? &facts : NULL);
    if (!file) {
        th_print_error("cannot write %s: %s", path, strerror(errno));
        remove_temporary();
    }
    return file;
}

bool th_atomic_file_close(FILE *file, const char *path, bool is_complete) {
    is_complete &= fflush(file) == 0 && !ferror(file);
    is_complete &= file == stdout || fclose(file) == 0;
    if (is_complete && (!temporary_path[0] || rename(temporary_path, target) == 0)) {
        temporary_path[0] = '\0';
        return true;
    }
    th_print_error("cannot write %s: %s", path, strerror(errno));
    remove_temporary();
    return false;
}
