/* Starts programs from the view. Every child gets the guard, whatever
 * environment it was given. Lists are on the stack, as this runs after vfork. */
#include "dry_run/guard/switches.h"
#include "dry_run/guard/view.h"
#include "dry_run/order.h"

#include <dlfcn.h>
#include <spawn.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define PRELOAD "LD_PRELOAD="
enum { MOST_INTERPRETERS = 4, FIRST_LINE = 256, OWN_VARIABLES = 3 };
typedef char *const *words;

static const char *guard_library;
static char folder_variable[sizeof TH_DRY_FOLDER_VARIABLE + PATH_MAX];
static char cache_variable[sizeof TH_GUARD_CACHE_VARIABLE + PATH_MAX];

__attribute__((constructor)) static void remember_guard(void) {
    Dl_info found;
    guard_library = dladdr(folder_variable, &found) ? found.dli_fname : TH_GUARD_LIBRARY;
    (void)snprintf(folder_variable, sizeof folder_variable, TH_DRY_FOLDER_VARIABLE "=%s",
                   th_store_folder());
    (void)snprintf(cache_variable, sizeof cache_variable, TH_GUARD_CACHE_VARIABLE "=%s",
                   th_store_cache());
}

static size_t count_of(words list) {
    size_t count = 0;
    while (list != NULL && list[count] != NULL)
        count++;
    return count;
}

/* The loader takes the last of two that have one name, so that one is found. */
static char **find_variable(char **list, const char *like) {
    char **found = NULL;
    for (const size_t length = strcspn(like, "=") + 1; *list != NULL; list++)
        if (strncmp(*list, like, length) == 0)
            found = list;
    return found;
}

static void set_variable(char **list, size_t *count, const char *variable, bool replaces) {
    char **found = find_variable(list, variable);
    if (found == NULL) {
        list[(*count)++] = (char *)variable;
        list[*count] = NULL;
    } else if (replaces) {
        *found = (char *)variable;
    }
}

typedef struct launch launch;
struct launch {
    long (*start)(const launch *how, const char *path, words arguments, words environment);
    words environment;
    pid_t *child;
    const posix_spawn_file_actions_t *actions;
    const posix_spawnattr_t *attributes;
    int at; /* the child's working folder */
};

static long start_guarded(const launch *how, const char *path, words arguments) {
    if (guard_library == NULL)
        remember_guard();
    size_t count = count_of(how->environment);
    char *list[count + OWN_VARIABLES + TH_GUARD_SWITCH_COUNT + 1];
    for (size_t i = 0; i < count; i++)
        list[i] = how->environment[i];
    list[count] = NULL;
    char **given = find_variable(list, PRELOAD);
    const char *others = given != NULL ? *given + strlen(PRELOAD) : "";
    char preload[sizeof PRELOAD + strlen(guard_library) + 1 + strlen(others)];
    (void)snprintf(preload, sizeof preload, PRELOAD "%s:%s", guard_library, others);
    set_variable(list, &count, preload, strstr(others, TH_GUARD_LIBRARY) == NULL);
    set_variable(list, &count, folder_variable, false);
    set_variable(list, &count, cache_variable, false);
    for (size_t i = 0; i < TH_GUARD_SWITCH_COUNT; i++)
        set_variable(list, &count, TH_GUARD_SWITCHES[i], false);
    return how->start(how, path, arguments, list);
}

/* Splits a script's first line into its interpreter, which is returned, and one optional word. */
static char *read_interpreter(const char *path, char line[FIRST_LINE], char **word) {
    const long file = th_real_open(path, O_RDONLY | O_CLOEXEC, 0);
    memset(line, 0, FIRST_LINE);
    (void)TH_KERNEL(SYS_read, file, line, FIRST_LINE - 1);
    th_real_close(file);
    if (line[0] != '#' || line[1] != '!')
        return NULL;
    char *end = line + strcspn(line, "\n"), *interpreter = line + 2 + strspn(line + 2, " \t");
    while (end[-1] == ' ' || end[-1] == '\t')
        end--;
    *end = '\0';
    if (interpreter >= end)
        return NULL;
    *word = interpreter + strcspn(interpreter, " \t");
    if (**word != '\0')
        *(*word)++ = '\0';
    *word += strspn(*word, " \t");
    return interpreter;
}

static long start_file(const launch *how, const char *path, words arguments, int depth);

static long start_script(const launch *how, const char *interpreter, const char *word,
                         const char *path, words arguments, int depth) {
    const size_t given = count_of(arguments);
    const char *longer[given + 4];
    size_t count = 0;
    longer[count++] = interpreter;
    if (word[0] != '\0')
        longer[count++] = word;
    longer[count++] = path;
    for (size_t i = 1; i < given; i++)
        longer[count++] = arguments[i];
    longer[count] = NULL;
    return start_file(how, interpreter, (words)longer, depth + 1);
}

/* The kernel would look for an interpreter outside the view, and tell it the store's path. */
static long start_file(const launch *how, const char *path, words arguments, int depth) {
    th_place place;
    TH_PASS_ON(depth > MOST_INTERPRETERS ? -ELOOP : th_find_whole(&place, how->at, path, 0));
    TH_PASS_ON(S_ISREG(place.facts.st_mode) ? th_real_access(place.path, X_OK) : -EACCES);
    char line[FIRST_LINE], *word = NULL;
    const char *interpreter = read_interpreter(place.path, line, &word);
    if (interpreter != NULL)
        return start_script(how, interpreter, word, path, arguments, depth);
    /* The name that was given, where it leads to the same file, is the one that ps shows. */
    struct stat facts = {0};
    const bool is_same = TH_KERNEL(SYS_newfstatat, how->at, path, &facts, 0) == 0 &&
                         th_file_key(&facts) == th_file_key(&place.facts);
    return start_guarded(how, is_same ? path : place.path, arguments);
}

static long execute(const launch *how, const char *path, words arguments, words environment) {
    (void)how;
    return TH_KERNEL(SYS_execve, path, arguments, environment);
}

static long start_file_or_shell(const launch *how, const char *path, words arguments) {
    const long result = start_file(how, path, arguments, 0);
    return result == -ENOEXEC && how->start == execute
               ? start_script(how, "/bin/sh", "", path, arguments, 0)
               : result;
}

static long search_and_start(const launch *how, const char *name, words arguments) {
    if (name[0] == '\0' || strchr(name, '/') != NULL)
        return start_file_or_shell(how, name, arguments);
    const char *folders = getenv("PATH");
    long failure = -ENOENT;
    for (const char *at = folders != NULL ? folders : "/bin:/usr/bin";; at++) {
        const int length = (int)strcspn(at, ":");
        th_path path;
        (void)snprintf(path, sizeof path, "%.*s%s%s", length, at, length > 0 ? "/" : "", name);
        const long result = start_file_or_shell(how, path, arguments);
        if (result == -EACCES)
            failure = result;
        else if (result != -ENOENT && result != -ENOTDIR)
            return result;
        if (*(at += length) == '\0')
            return failure;
    }
}

#define EXECUTING(with) (&(launch){.start = execute, .environment = (with), .at = AT_FDCWD})

TH_REPLACE(long, execve, const char *path, words arguments, words environment) {
    return th_libc(start_file(EXECUTING(environment), path, arguments, 0));
}

TH_REPLACE(long, execv, const char *path, words arguments) {
    return th_libc_execve(path, arguments, environ);
}

TH_REPLACE(long, execvpe, const char *name, words arguments, words environment) {
    return th_libc(search_and_start(EXECUTING(environment), name, arguments));
}

TH_REPLACE(long, execvp, const char *name, words arguments) {
    return th_libc_execvpe(name, arguments, environ);
}

TH_REPLACE(long, fexecve, int file, words arguments, words environment) {
    char path[TH_DESCRIPTOR_PATH_SIZE];
    return th_libc_execve(th_descriptor_path(path, file), arguments, environment);
}

TH_REPLACE(long, execveat, int at, const char *path, words arguments, words environment,
           int flags) {
    if (path[0] == '\0' && flags & AT_EMPTY_PATH)
        return th_libc_fexecve(at, arguments, environment);
    char folder[TH_DESCRIPTOR_PATH_SIZE];
    th_path whole;
    if (at == AT_FDCWD || path[0] == '/')
        return th_libc_execve(path, arguments, environment);
    const long joined = th_join(whole, th_descriptor_path(folder, at), path);
    return joined < 0 ? th_libc(joined) : th_libc_execve(whole, arguments, environment);
}

static long execute_list(const char *path, const char *first, va_list rest, char variant) {
    va_list counted;
    va_copy(counted, rest);
    size_t count = 0;
    for (const char *word = first; word != NULL; word = va_arg(counted, const char *))
        count++;
    va_end(counted);
    const char *list[count + 1];
    list[0] = first;
    for (size_t i = 1; i <= count; i++)
        list[i] = va_arg(rest, const char *);
    if (variant == 'p')
        return th_libc_execvp(path, (words)list);
    return th_libc_execve(path, (words)list, variant == 'e' ? va_arg(rest, words) : environ);
}

#define EXECUTES_LIST(name)                                                                        \
    TH_REPLACE(long, name, const char *path, const char *first, ...) {                             \
        va_list rest;                                                                              \
        va_start(rest, first);                                                                     \
        const long result = execute_list(path, first, rest, #name[sizeof "execl" - 1]);            \
        va_end(rest);                                                                              \
        return result;                                                                             \
    }
EXECUTES_LIST(execl)
EXECUTES_LIST(execle)
EXECUTES_LIST(execlp)

/* glibc's struct __spawn_action, from posix/spawn_int.h. No call reads a list of them back. */
typedef struct {
    enum { DO_CLOSE, DO_DUP2, DO_OPEN, DO_CHDIR, DO_FCHDIR } tag;
    union {
        struct {
            int file, new_file;
        } dup2;
        struct {
            int file;
            const char *path;
            int flags;
            mode_t mode;
        } open;
        const char *folder_path;
        int folder;
    } is;
} action;

/* libc's child would open the real path, so the parent opens it, out of the way of other actions.
 */
static long open_for_child(action *step, int at, int lowest) {
    const long file = step->tag == DO_CHDIR
                          ? th_open(at, step->is.folder_path, O_PATH | O_DIRECTORY | O_CLOEXEC, 0)
                          : th_open_at_once(at, step->is.open.path, step->is.open.flags | O_CLOEXEC,
                                            step->is.open.mode);
    TH_PASS_ON(file);
    const long moved = TH_KERNEL(SYS_fcntl, file, F_DUPFD_CLOEXEC, lowest);
    th_real_close(file);
    *step = step->tag == DO_CHDIR ? (action){DO_FCHDIR, {.folder = (int)moved}}
                                  : (action){DO_DUP2, {.dup2 = {(int)moved, step->is.open.file}}};
    return moved;
}

static long spawn(const launch *how, const char *path, words arguments, words environment) {
    static th_function _Atomic known;
    __typeof__(posix_spawn) *next =
        (__typeof__(posix_spawn) *)th_next_function(&known, "posix_spawn");
    return -next(how->child, path, how->actions, how->attributes, arguments, environment);
}

static int spawn_in_view(launch how, const char *path, words arguments, bool searches) {
    posix_spawn_file_actions_t actions = {0};
    if (how.actions != NULL)
        actions = *how.actions;
    const int count = actions.__used;
    action steps[count + 1];
    long opened[count + 1], result = 0;
    int lowest = STDERR_FILENO + 1, opened_count = 0;
    for (int i = 0; i < count; i++) {
        steps[i] = ((const action *)actions.__actions)[i];
        const int file =
            steps[i].tag == DO_DUP2 ? steps[i].is.dup2.new_file : steps[i].is.open.file;
        if (steps[i].tag <= DO_OPEN && file >= lowest)
            lowest = file + 1;
    }
    for (int i = 0; i < count && result >= 0; i++) {
        if (steps[i].tag == DO_OPEN || steps[i].tag == DO_CHDIR)
            result = opened[opened_count++] = open_for_child(&steps[i], how.at, lowest);
        if (steps[i].tag == DO_FCHDIR)
            how.at = steps[i].is.folder;
    }
    actions.__actions = (void *)steps;
    how.actions = &actions;
    if (result >= 0)
        result = searches ? search_and_start(&how, path, arguments)
                          : start_file(&how, path, arguments, 0);
    while (opened_count > 0)
        th_real_close(opened[--opened_count]);
    return (int)-result;
}

#define SPAWNS(name, searches)                                                                     \
    TH_REPLACE(int, name, pid_t *child, const char *path, const void *actions,                     \
               const void *attributes, words arguments, words environment) {                       \
        const launch how = {spawn, environment, child, actions, attributes, AT_FDCWD};             \
        return spawn_in_view(how, path, arguments, searches);                                      \
    }
SPAWNS(posix_spawn, false)
SPAWNS(posix_spawnp, true)

static long adopt(const launch *how, const char *path, words arguments, words environment) {
    (void)how, (void)path, (void)arguments;
    for (; *environment != NULL; environment++) {
        const char *value = strchr(*environment, '=');
        char name[NAME_MAX];
        if (value == NULL)
            continue;
        (void)snprintf(name, sizeof name, "%.*s", (int)(value - *environment), *environment);
        const char *present = getenv(name);
        if (present == NULL || (strcmp(name, "LD_PRELOAD") == 0 && strcmp(present, value + 1) != 0))
            (void)setenv(name, value + 1, 1);
    }
    return 0;
}

/* libc gives its shell the process's own environment, so what that has lost is put back. */
static void guard_own_environment(void) {
    (void)start_guarded(&(launch){.start = adopt, .environment = environ}, NULL, NULL);
}

TH_REPLACE(int, system, const char *command) {
    TH_NEXT(system);
    guard_own_environment();
    return next(command);
}

TH_REPLACE(FILE *, popen, const char *command, const char *mode) {
    TH_NEXT(popen);
    guard_own_environment();
    return next(command, mode);
}
