#include "cli/dry_trial.h"

#include "analysis/read/open.h"
#include "analysis/render/text_parts.h"
#include "analysis/replay/shortage.h"
#include "cli/child.h"
#include "cli/descendants.h"
#include "cli/dry_folder.h"
#include "cli/dry_guard.h"
#include "cli/dry_launch.h"
#include "cli/dry_watch.h"
#include "cli/output.h"
#include "dry_run/order.h"

#include <dirent.h>
#include <errno.h>
#include <signal.h>
#include <sys/wait.h>

enum { OUTPUT_SHOWN = 2048 };

typedef struct launch {
    const th_dry_request *asked;
    th_dry_trial *trial;
    th_dry_output output;
    th_dry_rest rest;
    bool is_given_up;
} launch;

static void fail(th_dry_trial *trial, const char *reason) {
    if (!trial->reason)
        trial->reason = th_json_text(reason);
    trial->end = TH_DRY_FAILED;
}

static bool enter(void *context) {
    const launch *self = context;
    return th_dry_enter(self->asked, self->trial, self->output);
}

static bool may_go_on(void *context) {
    launch *self = context;
    th_message reason;
    if (!th_dry_has_host_memory(self->asked->host_limit, &reason))
        fail(self->trial, reason.text);
    self->is_given_up |= th_dry_waits_in_vain(&self->rest, self->trial->folder);
    return self->trial->end != TH_DRY_FAILED && !self->is_given_up;
}

static void add_once(json_t *texts, const char *text) {
    json_t *added = th_json_text(text);
    bool is_new = true;
    for (size_t i = 0; i < json_array_size(texts); i++)
        is_new &= !json_equal(added, json_array_get(texts, i));
    if (is_new)
        json_array_append(texts, added);
    json_decref(added);
}

typedef struct course {
    bool has_torch, is_cut_short;
    int64_t unfinished;
    int failed_status; /* of a process that used the GPU */
} course;

static course read_notes(th_dry_trial *trial) {
    course told = {0};
    json_t *gpu_users = json_object();
    FILE *notes = fopen(th_dry_name_in(trial->folder, TH_DRY_NOTES_FILE).text, "re");
    char *line = NULL;
    for (size_t size = 0; notes && getline(&line, &size, notes) > 0;) {
        char *rest = line;
        line[strcspn(line, "\n")] = '\0';
        const char *kind = strsep(&rest, " ");
        const char *process = strsep(&rest, " "), *text = rest ? rest : "";
        if (strcmp(kind, TH_DRY_CAVEAT) == 0)
            add_once(trial->caveats, text);
        else if (strcmp(kind, TH_DRY_WARNING) == 0)
            add_once(trial->warnings, text);
        else if (strcmp(kind, TH_DRY_STOP) == 0)
            fail(trial, text);
        else if (strcmp(kind, TH_DRY_BEGIN) == 0)
            json_object_set_new(gpu_users, process, json_true());
        else if (strcmp(kind, TH_DRY_EXIT) == 0 && json_object_get(gpu_users, process))
            told.failed_status = (int)strtol(text, NULL, 10);
        else if (strcmp(kind, TH_DRY_DOUBT) == 0 && !trial->doubt)
            trial->doubt = th_json_text(text);
        else if (strcmp(kind, TH_DRY_RANKS) == 0)
            trial->ranks = th_max(trial->ranks, strtoull(text, NULL, 10));
        else if (strcmp(kind, TH_DRY_GROWTH) == 0)
            trial->growth = th_max(trial->growth, strtoull(text, NULL, 10));
        trial->chooses_oldest_block |= strcmp(kind, TH_DRY_OLDEST_FIRST) == 0;
        told.has_torch |= strcmp(kind, TH_DRY_TORCH) == 0;
        told.is_cut_short |= strcmp(kind, TH_DRY_LAST_STEP) == 0;
        told.unfinished += (strcmp(kind, TH_DRY_BEGIN) == 0) - (strcmp(kind, TH_DRY_END) == 0);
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
    const th_dry_name traces = th_dry_name_in(trial->folder, TH_DRY_TRACES_FOLDER);
    DIR *folder = opendir(traces.text);
    size_t count = 0;
    for (const struct dirent *entry; folder && (entry = readdir(folder));) {
        char name[PATH_MAX];
        th_trace trace = {0};
        th_message error;
        const char *device = strstr(entry->d_name, ".pickle") ? "0" : "cuda:0";
        const bool used_card =
            entry->d_name[0] != '.' &&
            snprintf(name, sizeof name, "%s/%s", traces.text, entry->d_name) < PATH_MAX &&
            th_open_trace(name, device, &trace, &error) && trace.alloc_count + trace.oom_count > 0;
        if (used_card && (count++ == 0 || matters_more(&trace, &trial->trace))) {
            th_trace_release(&trial->trace);
            trial->trace = trace;
            memcpy(trial->trace_path, name, sizeof name);
        } else {
            th_trace_release(&trace);
        }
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
                             TH_DRY_ON_HOST_MEMORY);
    return th_message_of("the program died of a signal (%s)", strsignal(WTERMSIG(wait_status)));
}

static void conclude(th_dry_trial *trial, int wait_status, bool is_given_up) {
    th_dry_guard_conclude(trial->folder);
    const course told = read_notes(trial);
    if (trial->end == TH_DRY_FAILED)
        return;
    size_t processes = open_largest_trace(trial);
    if (processes && th_died_of_failure(&trial->trace))
        trial->end = TH_DRY_RAN_OUT;
    else if (wait_status != 0 && !is_given_up)
        fail(trial, describe_end(trial, wait_status).text);
    else if (told.failed_status)
        fail(trial, describe_status(trial, "a process that used the GPU", told.failed_status).text);
    else if (told.unfinished > 0 && !is_given_up)
        fail(trial, "a process that used the GPU was killed, crashed, or was still running when "
                    "the program ended");
    else if (!told.has_torch)
        fail(trial, "no Python process imported PyTorch, or it ran with -I, -E or -S");
    else if (!processes)
        fail(trial, "the program allocated nothing on the GPU");
    if (trial->end == TH_DRY_FAILED && told.is_cut_short && wait_status != 0)
        add_once(trial->caveats, "The program may have failed for want of what the stopped "
                                 "training would have left it. Dry-run "
                                 "the training alone, or let it end by itself with --steps 0.");
    if (is_given_up)
        add_once(
            trial->warnings,
            th_message_of(
                "Once its training was stopped, the rest of the program only waited, and was ended "
                "after %d seconds. Whatever would follow was not measured.",
                TH_DRY_PATIENCE_SECONDS)
                .text);
    if (processes > 1)
        add_once(trial->caveats,
                 th_message_of("%zu processes used the GPU, and each had a card to "
                               "itself. The answer is that of the largest. If they share "
                               "a card at the same time, add them up.",
                               processes)
                     .text);
}

th_dry_trial *th_dry_run_trial(const th_dry_request *asked, char **argv, uint64_t room,
                               th_dry_output output) {
    th_dry_trial *trial = th_zeroed(1, sizeof *trial);
    trial->room = room;
    trial->caveats = json_array();
    trial->warnings = json_array();
    launch self = {asked, trial, .output = output};
    const th_child_hooks hooks = {&self, enter, may_go_on};
    int wait_status = 0;
    if (!th_dry_make_folder(trial->folder))
        fail(trial, th_message_of("cannot make a temporary folder: %s", strerror(errno)).text);
    else if (!th_child_run(argv, &hooks, &wait_status))
        fail(trial, th_message_of("cannot run '%s': %s", argv[0], strerror(errno)).text);
    th_descendants_end();
    if ((trial->signal = th_child_interruption()))
        trial->end = TH_DRY_INTERRUPTED;
    else if (trial->end != TH_DRY_FAILED)
        conclude(trial, wait_status, self.is_given_up);
    return trial;
}

void th_dry_print_failure(const th_dry_trial *trial) {
    FILE *log = fopen(th_dry_name_in(trial->folder, TH_DRY_OUTPUT_FILE).text, "re");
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

void th_dry_release(th_dry_trial *trial) {
    if (!trial)
        return;
    th_trace_release(&trial->trace);
    if (trial->folder[0])
        th_dry_remove_folder(trial->folder);
    json_decref(trial->reason);
    json_decref(trial->doubt);
    json_decref(trial->caveats);
    json_decref(trial->warnings);
    free(trial);
}
