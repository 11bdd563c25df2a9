/* Goes through the view after the run: keeps what was downloaded or compiled, and counts the rest.
 * The program itself can write to no lasting place but the compilers' caches. */
#include "cli/dry_guard.h"

#include "cli/dry_guard_parts.h"
#include "dry_run/guard/layout.h"
#include "dry_run/order.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <regex.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <unistd.h>

typedef struct {
    size_t count;
    off_t largest;
    char example[PATH_MAX];
} file_count;

typedef struct {
    const char *folder;
    file_count added, spared;
} survey;

typedef void visitor(survey *self, const char *stored, const char *real);

static bool matches(const char *text, const char *pattern) {
    regex_t compiled;
    if (regcomp(&compiled, pattern, REG_EXTENDED | REG_NOSUB) != 0)
        return false;
    const bool does = regexec(&compiled, text, 0, NULL, 0) == 0;
    regfree(&compiled);
    return does;
}

static bool read_link(const char *path, char *target) {
    const ssize_t length = readlink(path, target, PATH_MAX - 1);
    target[length < 0 ? 0 : length] = '\0';
    return length > 0;
}

static void count_file(file_count *files, const char *path, off_t size) {
    if (files->count++ == 0 || size > files->largest) {
        files->largest = size;
        (void)th_dry_path(files->example, path, "");
    }
}

static bool copy_file(const char *stored, int to, const struct stat *facts) {
    const int from = open(stored, O_RDONLY | O_CLOEXEC);
    off_t done = 0;
    while (done < facts->st_size && sendfile(to, from, &done, INT_MAX) > 0)
        continue;
    (void)close(from);
    return done == facts->st_size && fchmod(to, facts->st_mode & 0777) == 0 && fsync(to) == 0;
}

/* The file appears whole, and never in the place of another. */
static void keep(const char *stored, const char *real, const struct stat *facts) {
    char draft[PATH_MAX];
    if (!th_dry_make_parents(real) || link(stored, real) == 0 || errno == EEXIST ||
        !th_dry_path(draft, real, ".incomplete-XXXXXX"))
        return;
    const int file = mkstemp(draft);
    if (file < 0)
        return;
    if (copy_file(stored, file, facts) && link(draft, real) != 0 && errno != EEXIST)
        (void)renameat2(AT_FDCWD, draft, AT_FDCWD, real, RENAME_NOREPLACE);
    (void)close(file);
    (void)unlink(draft);
}

/* Its place, the name that it had while it came in, and its state since must all be a download's.
 * Of the hub's cache only blobs are kept, which their content names: the hub links them again. */
static bool keep_if_wanted(const survey *self, const char *stored, const char *real,
                           const struct stat *facts) {
    char stamp[PATH_MAX], first_name[PATH_MAX];
    (void)snprintf(stamp, sizeof stamp, TH_VIEW_STAMP_FORMAT, TH_VIEW_STAMP(self->folder, facts));
    const char *name = strrchr(real, '/') + 1;
    const bool is_download =
        read_link(stamp, first_name) && strncmp(first_name, name, strlen(name)) == 0;
    const bool is_blob =
        is_download &&
        matches(real, "/(models|datasets|spaces)--[^/]+/blobs/([0-9a-f]{40}|[0-9a-f]{64})$");
    const bool is_from_torch_hub =
        is_download && matches(real, "/checkpoints/[^/]+$") &&
        matches(first_name + strlen(name), "^\\.[0-9a-f]{32}\\.partial$");
    const bool is_shim = strstr(real, "/tallyheap/shims/") != NULL &&
                         matches(real, "/tallyheap/shims/[^/]+-[0-9a-f]{16}\\.so$");
    if (!is_blob && !is_from_torch_hub && !is_shim)
        return false;
    keep(stored, real, facts);
    /* Without this folder the hub's tools call the repository corrupt. */
    if (is_blob && snprintf(stamp, sizeof stamp, "%.*s../snapshots", (int)(name - real), real) > 0)
        (void)mkdir(stamp, 0777);
    return true;
}

/* Python's and the tools' own, of which the user need not hear. */
static bool is_noise(const char *real) {
    return strstr(real, "/__pycache__/") != NULL || strstr(real, "/tallyheap/shims/") != NULL ||
           strstr(real, "/huggingface/") != NULL || strncmp(real, "/dev/shm/sem.", 13) == 0;
}

static void each_entry(survey *self, const char *stored, const char *real, visitor *visit) {
    (void)chmod(stored, 0700); /* the program may have made it unreadable */
    DIR *folder = opendir(stored);
    for (const struct dirent *entry; folder != NULL && (entry = readdir(folder)) != NULL;) {
        char inner[PATH_MAX], inner_real[PATH_MAX];
        const char *name = entry->d_name;
        if (strcmp(name, ".") != 0 && strcmp(name, "..") != 0 &&
            snprintf(inner, sizeof inner, "%s/%s", stored, name) < PATH_MAX &&
            snprintf(inner_real, sizeof inner_real, "%s/%s", real[1] ? real : "", name) < PATH_MAX)
            visit(self, inner, inner_real);
    }
    if (folder != NULL)
        (void)closedir(folder);
}

static void visit_change(survey *self, const char *stored, const char *real) {
    struct stat facts, before;
    if (lstat(stored, &facts) != 0)
        return;
    if (S_ISDIR(facts.st_mode)) {
        each_entry(self, stored, real, visit_change);
        return;
    }
    if ((S_ISREG(facts.st_mode) && keep_if_wanted(self, stored, real, &facts)) || is_noise(real))
        return;
    if (lstat(real, &before) == 0)
        count_file(&self->spared, real, S_ISDIR(before.st_mode) ? 0 : before.st_size);
    else if (S_ISREG(facts.st_mode))
        count_file(&self->added, real, facts.st_size);
}

static void visit_folder(survey *self, const char *changes, const char *record) {
    char real[PATH_MAX];
    if (read_link(record, real))
        each_entry(self, changes, real, visit_change);
}

static void visit_copy(survey *self, const char *copy, const char *record) {
    char real[PATH_MAX];
    struct stat facts;
    if (read_link(record, real) && !is_noise(real) && lstat(copy, &facts) == 0)
        count_file(&self->spared, real, facts.st_size);
}

static void visit_part(survey *self, const char *part, const char *records, visitor *visit) {
    char stored[PATH_MAX], links[PATH_MAX];
    if (th_dry_path(stored, self->folder, part) && th_dry_path(links, self->folder, records))
        each_entry(self, stored, links, visit);
}

static void tell(FILE *notes, const file_count *files, const char *deed, const char *outcome) {
    if (files->count == 0)
        return;
    (void)fprintf(notes, TH_DRY_CAVEAT " %d The program %s ", (int)getpid(), deed);
    if (files->count > 1)
        (void)fprintf(notes, "%zu files, such as ", files->count);
    for (const char *letter = files->example; *letter != '\0'; letter++)
        (void)fputc((unsigned char)*letter < ' ' ? '?' : *letter, notes);
    (void)fprintf(notes, ", in its own view only. %s\n", outcome);
}

void th_dry_guard_conclude(const char *folder) {
    survey self = {.folder = folder};
    visit_part(&self, TH_VIEW_CHANGES, TH_VIEW_FOLDERS, visit_folder);
    visit_part(&self, TH_VIEW_COPIES, TH_VIEW_ORIGINS, visit_copy);
    char path[PATH_MAX];
    FILE *notes = th_dry_path(path, folder, "/" TH_DRY_NOTES_FILE) ? fopen(path, "ae") : NULL;
    if (notes == NULL)
        return;
    tell(notes, &self.added, "wrote", "Nothing of that is left.");
    tell(notes, &self.spared, "changed, renamed or deleted", "Yours are as they were.");
    (void)fprintf(notes,
                  TH_DRY_CAVEAT " %d Files, the usual loggers and hub uploads were guarded. "
                                "Whatever else the program asked of a server, such as a database "
                                "or a scheduler, was really done.\n",
                  (int)getpid());
    (void)fclose(notes);
}
