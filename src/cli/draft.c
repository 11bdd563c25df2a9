#include "cli/draft.h"

#include "cli/output.h"

#include <errno.h>
#include <limits.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* A collector of metrics ignores a file with this ending. */
#define DRAFT_SUFFIX ".XXXXXX.tmp"

static char target[PATH_MAX], draft_path[PATH_MAX + sizeof DRAFT_SUFFIX];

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

static void remove_draft(void) {
    if (draft_path[0])
        unlink(draft_path);
    draft_path[0] = '\0';
}

static void remove_draft_and_die(int signal_number) {
    remove_draft();
    raise(signal_number);
}

static void guard_draft(void) {
    static const int endings[] = {SIGINT, SIGTERM, SIGHUP};
    const struct sigaction action = {.sa_handler = remove_draft_and_die,
                                     .sa_flags = (int)SA_RESETHAND};
    for (size_t i = 0; i < TH_COUNT(endings); i++) {
        struct sigaction before;
        if (sigaction(endings[i], NULL, &before) == 0 && before.sa_handler == SIG_DFL)
            sigaction(endings[i], &action, NULL);
    }
    signal(SIGXFSZ, SIG_IGN); /* the write fails instead */
    at_quick_exit(remove_draft);
}

static FILE *create_draft(const char *path, const struct stat *existing) {
    if (!realpath(path, target))
        snprintf(target, sizeof target, "%s", path);
    guard_draft();
    snprintf(draft_path, sizeof draft_path, "%s" DRAFT_SUFFIX, target);
    int descriptor = mkstemps(draft_path, sizeof ".tmp" - 1);
    if (descriptor < 0) {
        draft_path[0] = '\0';
        return NULL;
    }
    mode_t mask = umask(0);
    umask(mask);
    /* Some file systems have no modes. */
    (void)fchmod(descriptor, existing ? existing->st_mode & 0777 : 0666 & ~mask);
    return fdopen(descriptor, "w");
}

FILE *th_draft_open(const char *path) {
    if (strcmp(path, "-") == 0)
        return stdout;
    struct stat facts;
    bool exists = stat(path, &facts) == 0;
    FILE *draft = exists && !S_ISREG(facts.st_mode) ? fopen(path, "w")
                                                    : create_draft(path, exists ? &facts : NULL);
    if (!draft) {
        th_print_error("cannot write %s: %s", path, strerror(errno));
        remove_draft();
    }
    return draft;
}

bool th_draft_close(FILE *draft, const char *path, bool is_complete) {
    is_complete &= fflush(draft) == 0 && !ferror(draft);
    is_complete &= draft == stdout || fclose(draft) == 0;
    if (is_complete && (!draft_path[0] || rename(draft_path, target) == 0)) {
        draft_path[0] = '\0';
        return true;
    }
    th_print_error("cannot write %s: %s", path, strerror(errno));
    remove_draft();
    return false;
}
