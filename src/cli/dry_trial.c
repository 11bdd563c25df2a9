#include "cli/dry_trial.h"

#include "analysis/read/open.h"
#include "analysis/render/text_parts.h"
#include "analysis/replay/shortage.h"
#include "cli/child.h"
#include "cli/descendants.h"
#include "cli/dry_guard.h"
#include "cli/output.h"
#include "cli/package.h"
#include "dry_run/order.h"

#include <tallyheap/totals.h>

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <inttypes.h>
#include <signal.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#define AUDIT_LIBRARY "libtallyheap_audit.so"
#define RUNTIME_LIBRARY "libtallyheap_cudart.so"
#define GUARD_LIBRARY "libtallyheap_guard.so"
#define OUTPUT_FILE "output"
#define TRACES_FOLDER "traces" /* as in _dry_run/session.py */

enum { OUTPUT_SHOWN = 2048, OPEN_FOLDERS = 32 };

typedef struct launch {
    const th_dry_request *asked;
    th_dry_trial *trial;
    th_dry_output output;
} launch;

typedef struct path {
    char text[2 * PATH_MAX];
} path;

static char boot_folder[PATH_MAX], library_folder[PATH_MAX];

static path join(const char *folder, const char *name) {
    path joined;
    snprintf(joined.text, sizeof joined.text, "%s/%s", folder, name);
    return joined;
}

bool th_dry_prepare(void) {
    if (!th_find_boot_folder(boot_folder) ||
        !realpath(join(boot_folder, "../lib/dry_run").text, library_folder))
        return !th_print_error("the stand-in GPU is missing from this installation");
    if (strpbrk(library_folder, ": ;") || strchr(boot_folder, ':'))
        return !th_print_error("a dry run cannot preload its stand-in from %s, whose name has a "
                               "colon, a semicolon or a space: install it elsewhere",
                               library_folder);
    /* The loader would only warn of a missing one, and go on to the real files or the real GPU. */
    static const char *const needed[] = {AUDIT_LIBRARY, RUNTIME_LIBRARY, GUARD_LIBRARY,
                                         "libcuda.so.1"};
    for (size_t i = 0; i < TH_COUNT(needed); i++)
        if (access(join(library_folder, needed[i]).text, R_OK) != 0)
            return !th_print_error("%s/%s: %s", library_folder, needed[i], strerror(errno));
    th_descendants_adopt();
    /* A stand-in's memory must not count in the totals and budgets of real jobs, and our own file
     * on the board would outlive a signal. */
    if (setenv("TALLYHEAP_BOARD", "off", 1) != 0)
        th_run_out_of_memory();
    return true;
}

/* ---- In the child ---- */

static bool set_unless(const char *name, uint64_t value, uint64_t none) {
    return (value == none ? unsetenv(name)
                          : setenv(name, th_message_of("%" PRIu64, value).text, 1)) == 0;
}

static bool set_number(const char *name, uint64_t value) {
    return set_unless(name, value, 0);
}

static bool redirect(const launch *self) {
    if (self->output != TH_DRY_HIDDEN)
        return self->output == TH_DRY_AS_IS || dup2(STDERR_FILENO, STDOUT_FILENO) >= 0;
    int log = open(join(self->trial->folder, OUTPUT_FILE).text,
                   O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600);
    int nothing = open("/dev/null", O_RDONLY | O_CLOEXEC);
    return log >= 0 && nothing >= 0 && dup2(nothing, STDIN_FILENO) >= 0 &&
           dup2(log, STDOUT_FILENO) >= 0 && dup2(log, STDERR_FILENO) >= 0;
}

static bool add_library(const char *variable, const char *name) {
    return th_prepend_to_variable(variable, join(library_folder, name).text);
}

static bool enter(void *context) {
    const launch *self = context;
    const th_dry_request *asked = self->asked;
    static const char *const inherited[] = {"_TALLYHEAP_RECORD", "_TALLYHEAP_OBSERVE",
                                            "_TALLYHEAP_RUN_REPORT", "CUDA_VISIBLE_DEVICES"};
    for (size_t i = 0; i < TH_COUNT(inherited); i++)
        unsetenv(inherited[i]);
    return setenv(TH_DRY_FOLDER_VARIABLE, self->trial->folder, 1) == 0 &&
           setenv(TH_DRY_CARD_VARIABLE, asked->card->name, 1) == 0 &&
           set_number(TH_DRY_CAPACITY_VARIABLE, asked->capacity) &&
           set_number(TH_DRY_ROOM_VARIABLE, self->trial->room) &&
           set_number(TH_DRY_RANKS_VARIABLE, asked->ranks) &&
           set_unless("_TALLYHEAP_STEPS", asked->steps, UINT64_MAX) &&
           set_number("_TALLYHEAP_TAKES_OVER", asked->uses_tallyheap) &&
           th_prepend_to_variable("PYTHONPATH", boot_folder) &&
           th_prepend_to_variable("LD_LIBRARY_PATH", library_folder) &&
           add_library("LD_AUDIT", AUDIT_LIBRARY) && add_library("LD_PRELOAD", RUNTIME_LIBRARY) &&
           add_library("LD_PRELOAD", GUARD_LIBRARY) && redirect(self) &&
           th_dry_guard_enter(self->trial->folder);
}

/* ---- While it runs ---- */

static void fail(th_dry_trial *trial, const char *reason) {
    if (!trial->reason)
        trial->reason = th_json_text(reason);
    trial->end = TH_DRY_FAILED;
}

#define ON_HOST_MEMORY                                                                             \
    "The card's memory takes none, but tensors on the CPU, data and the loader's workers do: "     \
    "build the model on the device, load weights in their file's type, or use fewer workers"

/* The kernel would kill without a word, and perhaps another program. */
static bool has_host_memory(void *context) {
    const launch *self = context;
    const uint64_t limit = self->asked->host_limit;
    tally_budget host = TALLY_INIT(tally_budget);
    bool is_short =
        tally_get_budget(TALLY_CPU, TALLY_UNSET, 0, &host) == TALLY_OK &&
        host.device_free_bytes >= 0 &&
        (uint64_t)host.device_free_bytes < th_min((uint64_t)host.capacity_bytes / 16, TH_GIB);
    uint64_t used = is_short || limit ? th_descendants_memory() : 0;
    if (is_short && used > (uint64_t)host.device_free_bytes)
        fail(self->trial,
             th_message_of("host memory ran short: the program held %s, and %s were left. %s",
                           TH_SIZE(used), TH_SIZE(host.device_free_bytes), ON_HOST_MEMORY)
                 .text);
    else if (limit && used > limit)
        fail(self->trial,
             th_message_of("host memory ran short: the program held %s, over --host-limit. %s",
                           TH_SIZE(used), ON_HOST_MEMORY)
                 .text);
    return self->trial->end != TH_DRY_FAILED;
}

/* ---- Afterwards ---- */

static void add_caveat(th_dry_trial *trial, const char *text) {
    json_t *caveat = th_json_text(text);
    bool is_new = true;
    for (size_t i = 0; i < json_array_size(trial->caveats); i++)
        is_new &= !json_equal(caveat, json_array_get(trial->caveats, i));
    if (is_new)
        json_array_append(trial->caveats, caveat);
    json_decref(caveat);
}

typedef struct course {
    bool has_torch;
    int64_t unfinished;
    int failed_status; /* of a process that used the GPU */
} course;

static course read_notes(th_dry_trial *trial) {
    course told = {0};
    json_t *gpu_users = json_object();
    FILE *notes = fopen(join(trial->folder, TH_DRY_NOTES_FILE).text, "re");
    char *line = NULL;
    for (size_t size = 0; notes && getline(&line, &size, notes) > 0;) {
        char *rest = line;
        line[strcspn(line, "\n")] = '\0';
        const char *kind = strsep(&rest, " ");
        const char *process = strsep(&rest, " "), *text = rest ? rest : "";
        if (strcmp(kind, TH_DRY_CAVEAT) == 0)
            add_caveat(trial, text);
        else if (strcmp(kind, TH_DRY_STOP) == 0)
            fail(trial, text);
        else if (strcmp(kind, "begin") == 0)
            json_object_set_new(gpu_users, process, json_true());
        else if (strcmp(kind, TH_DRY_EXIT) == 0 && json_object_get(gpu_users, process))
            told.failed_status = (int)strtol(text, NULL, 10);
        else if (strcmp(kind, "doubt") == 0 && !trial->doubt)
            trial->doubt = th_json_text(text);
        else if (strcmp(kind, "ranks") == 0)
            trial->ranks = th_max(trial->ranks, strtoull(text, NULL, 10));
        else if (strcmp(kind, "growth") == 0)
            trial->growth = th_max(trial->growth, strtoull(text, NULL, 10));
        trial->chooses_oldest_block |= strcmp(kind, "oldest_first") == 0;
        told.has_torch |= strcmp(kind, "torch") == 0;
        told.unfinished += (strcmp(kind, "begin") == 0) - (strcmp(kind, "end") == 0);
    }
    free(line);
    if (notes)
        fclose(notes);
    json_decref(gpu_users);
    return told;
}

static bool matters_more(const th_trace *one, const th_trace *other) {
    if (th_died_of_failure(one) != th_died_of_failure(other))
        return th_died_of_failure(one);
    if (!one->oom_count != !other->oom_count)
        return one->oom_count > 0;
    return one->peak_requested_bytes > other->peak_requested_bytes;
}

/* Returns how many processes allocated on the card. */
static size_t open_largest_trace(th_dry_trial *trial) {
    const path traces = join(trial->folder, TRACES_FOLDER);
    DIR *folder = opendir(traces.text);
    size_t count = 0;
    for (const struct dirent *entry; folder && (entry = readdir(folder));) {
        char name[PATH_MAX];
        th_trace trace = {0};
        th_message error;
        if (entry->d_name[0] != '.' &&
            snprintf(name, sizeof name, "%s/%s", traces.text, entry->d_name) < PATH_MAX &&
            th_open_trace(name, strstr(entry->d_name, ".pickle") ? "0" : "cuda:0", &trace,
                          &error) &&
            trace.alloc_count + trace.oom_count > 0 &&
            (count++ == 0 || matters_more(&trace, &trial->trace)))
            memcpy(trial->trace_path, name, sizeof name);
        else
            name[0] = '\0';
        th_trace_release(name[0] ? &trial->trace : &trace);
        if (name[0])
            trial->trace = trace;
    }
    if (folder)
        closedir(folder);
    return count;
}

static th_message describe_status(const th_dry_trial *trial, const char *subject, int status) {
    return th_message_of("%s ended with status %d, %s", subject, status,
                         trial->trace.oom_count
                             ? "some time after a request for GPU memory had failed"
                             : "and not for lack of GPU memory");
}

static th_message describe_end(const th_dry_trial *trial, int wait_status) {
    if (WIFEXITED(wait_status))
        return describe_status(trial, "the program", WEXITSTATUS(wait_status));
    if (WTERMSIG(wait_status) == SIGKILL)
        return th_message_of("the program was killed, most likely for lack of host memory. %s",
                             ON_HOST_MEMORY);
    return th_message_of("the program died of a signal (%s)", strsignal(WTERMSIG(wait_status)));
}

static void conclude(th_dry_trial *trial, int wait_status) {
    th_dry_guard_conclude(trial->folder);
    const course told = read_notes(trial);
    if (trial->end == TH_DRY_FAILED)
        return;
    size_t processes = open_largest_trace(trial);
    if (processes && th_died_of_failure(&trial->trace))
        trial->end = TH_DRY_RAN_OUT;
    else if (wait_status != 0)
        fail(trial, describe_end(trial, wait_status).text);
    else if (told.failed_status)
        fail(trial, describe_status(trial, "a process that used the GPU", told.failed_status).text);
    else if (told.unfinished > 0)
        fail(trial, "a process that used the GPU was killed, crashed, or was still running when "
                    "the program ended");
    else if (!told.has_torch)
        fail(trial, "no Python process imported PyTorch, or it ran with -I, -E or -S");
    else if (!processes)
        fail(trial, "the program allocated nothing on the GPU");
    if (processes > 1)
        add_caveat(trial, th_message_of("%zu processes used the GPU, and each had a card to "
                                        "itself. The answer is that of the largest. If they share "
                                        "a card at the same time, add them up.",
                                        processes)
                              .text);
}

static bool make_folder(th_dry_trial *trial) {
    const char *temporary = getenv("TMPDIR");
    path pattern = join(temporary && *temporary ? temporary : "/tmp", "tallyheap-dry-XXXXXX");
    if (!mkdtemp(pattern.text) || !realpath(pattern.text, trial->folder))
        return false;
    int notes = creat(join(trial->folder, TH_DRY_NOTES_FILE).text, 0600);
    return notes >= 0 && close(notes) == 0 &&
           mkdir(join(trial->folder, TRACES_FOLDER).text, 0700) == 0;
}

th_dry_trial *th_dry_run_trial(const th_dry_request *asked, char **argv, uint64_t room,
                               th_dry_output output) {
    th_dry_trial *trial = th_zeroed(1, sizeof *trial);
    trial->room = room;
    trial->caveats = json_array();
    launch self = {asked, trial, output};
    const th_child_hooks hooks = {&self, enter, has_host_memory};
    int wait_status = 0;
    if (!make_folder(trial))
        fail(trial, th_message_of("cannot make a temporary folder: %s", strerror(errno)).text);
    else if (!th_child_run(argv, &hooks, &wait_status))
        fail(trial, th_message_of("cannot run '%s': %s", argv[0], strerror(errno)).text);
    th_descendants_end();
    if ((trial->signal = th_child_interruption()))
        trial->end = TH_DRY_INTERRUPTED;
    else if (trial->end != TH_DRY_FAILED)
        conclude(trial, wait_status);
    return trial;
}

void th_dry_print_failure(const th_dry_trial *trial) {
    FILE *log = fopen(join(trial->folder, OUTPUT_FILE).text, "re");
    if (log) {
        char end[OUTPUT_SHOWN];
        (void)fseek(log, -(long)sizeof end, SEEK_END);
        fwrite(end, 1, fread(end, 1, sizeof end, log), stderr);
        fclose(log);
    }
    /* What was invented may be the cause. */
    for (size_t i = 0; i < json_array_size(trial->caveats); i++)
        th_print_error("note: %s", json_string_value(json_array_get(trial->caveats, i)));
    th_print_error("no verdict: %s", json_string_value(trial->reason));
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

void th_dry_release(th_dry_trial *trial) {
    if (!trial)
        return;
    th_trace_release(&trial->trace);
    if (trial->folder[0]) {
        nftw(trial->folder, open_up, OPEN_FOLDERS, FTW_PHYS | FTW_MOUNT);
        nftw(trial->folder, remove_entry, OPEN_FOLDERS, FTW_DEPTH | FTW_PHYS | FTW_MOUNT);
    }
    json_decref(trial->reason);
    json_decref(trial->doubt);
    json_decref(trial->caveats);
    free(trial);
}
