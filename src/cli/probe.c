#include "cli/probe.h"

#include "observe/record/recorder.h"

#include <tallyheap/backend.h>

#include <errno.h>
#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

enum { MOST_DEVICES = 64, POLL_MICROSECONDS = 20000 };

/* A loader's or a driver's text can be any bytes. */
static json_t *text_or_null(const char *text) {
    json_t *string = text ? json_string(text) : json_null();
    if (string)
        return string;
    th_message plain = {0};
    for (size_t i = 0; text[i] && i < sizeof plain.text - 1; i++)
        plain.text[i] = (char)((unsigned char)text[i] < 0x80 ? text[i] : '?');
    return json_string(plain.text);
}

json_t *th_finding(const char *section, const char *name, const char *state, const char *detail,
                   const char *advice) {
    return json_pack("{s:s, s:s, s:s, s:o, s:o}", "section", section, "name", name, "state", state,
                     "detail", text_or_null(detail), "advice", text_or_null(advice));
}

static void tell(int descriptor, json_t *finding) {
    if (json_dumpfd(finding, descriptor, JSON_COMPACT) != 0 || write(descriptor, "\n", 1) != 1)
        _exit(1);
    json_decref(finding);
}

/* ---- Drivers ---- */

static json_t *bytes_or_null(int64_t bytes) {
    return bytes != TALLY_UNSET ? json_integer(bytes) : json_null();
}

static tally_status use_once(tally_device device) {
    void *block = NULL;
    const tally_status status = tally_default_alloc(device, 1, 0, NULL, &block);
    return status == TALLY_OK ? tally_default_free(block) : status;
}

static json_t *examine(const char *name, tally_device device, tally_status status) {
    tally_backend table = TALLY_INIT(tally_backend);
    int64_t free_bytes = TALLY_UNSET;
    int64_t total = TALLY_UNSET;
    status = status == TALLY_OK ? tally_device_get_backend(device, &table) : status;
    if (table.memory_info && table.memory_info(table.context, &free_bytes, &total) != TALLY_OK)
        free_bytes = total = TALLY_UNSET;
    status = status == TALLY_OK ? use_once(device) : status;
    th_message advice;
    snprintf(advice.text, sizeof advice.text,
             status == TALLY_ERROR_OUT_OF_MEMORY
                 ? "%s is full. 'tallyheap ps' shows which processes hold what."
                 : "'tallyheap check --backend %s' tests each call of the driver.",
             name);
    /* A device that lacks what the backend needs is no fault. */
    const char *failure = status == TALLY_ERROR_UNSUPPORTED ? "missing" : "broken";
    json_t *finding = status == TALLY_OK
                          ? th_finding("devices", name, "ok", NULL, NULL)
                          : th_finding("devices", name, failure, tally_last_error(), advice.text);
    json_object_set_new(finding, "identity", text_or_null(table.identity));
    json_object_set_new(finding, "total_bytes", bytes_or_null(total));
    json_object_set_new(finding, "free_bytes", bytes_or_null(free_bytes));
    json_object_set_new(finding, "virtual_memory", json_boolean(table.reserve != NULL));
    return finding;
}

static json_t *explain_failure(const th_known_driver *driver, tally_status status) {
    if (status == TALLY_ERROR_UNKNOWN_DEVICE)
        return th_finding("drivers", driver->kind, "missing", tally_last_error(), driver->advice);
    return th_finding("drivers", driver->kind, "broken", tally_last_error(),
                      status == TALLY_ERROR_UNSUPPORTED
                          ? "Update the driver."
                          : "See whether the vendor's own tools can reach the device.");
}

void th_probe_driver(const void *argument, int descriptor) {
    const th_known_driver *driver = argument;
    json_t *failure = NULL;
    json_t *devices = json_array();
    int opened = 0;
    for (int index = 0; index < MOST_DEVICES; index++) {
        char name[32];
        snprintf(name, sizeof name, "%s:%d", driver->kind, index);
        tally_device device = 0;
        const tally_status status = tally_device_find(name, &device);
        if (status != TALLY_OK && !failure)
            failure = explain_failure(driver, status);
        if (status == TALLY_ERROR_UNKNOWN_DEVICE)
            break;
        const bool is_cpu = status == TALLY_OK && device == TALLY_CPU;
        json_array_append_new(devices, examine(is_cpu ? driver->kind : name, device, status));
        /* An open device holds a context, which takes some of its memory. */
        if (status == TALLY_OK) {
            opened++;
            (void)tally_device_close(device);
        }
    }
    /* A driver that cannot start fails alike for every index, and tells nothing of devices. */
    if (opened == 0 && failure) {
        tell(descriptor, failure);
        return;
    }
    tell(descriptor, th_finding("drivers", driver->kind, "ok", NULL, NULL));
    for (size_t i = 0; i < json_array_size(devices); i++)
        tell(descriptor, json_incref(json_array_get(devices, i)));
}

/* ---- Python ---- */

void th_probe_python(const void *argument, int descriptor) {
    const th_python_question *question = argument;
    char number[16];
    snprintf(number, sizeof number, "%d", descriptor);
    execlp(question->python, question->python, question->script, question->topic, number, NULL);
    th_message detail;
    snprintf(detail.text, sizeof detail.text, "cannot run '%s': %s", question->python,
             strerror(errno));
    tell(descriptor, th_finding("frameworks", "python", "missing", detail.text,
                                "Name the Python of your job with --python."));
}

/* ---- The child ---- */

static _Noreturn void be_child(th_probe probe, const void *argument, int descriptor) {
    /* The probes are no job: their settings are plain, and they leave no trace. */
    unsetenv("TALLYHEAP_CONF");
    unsetenv(TH_RECORD_VARIABLE);
    setenv("TALLYHEAP_BOARD", "off", 1);
    dup2(STDERR_FILENO, STDOUT_FILENO);
    probe(argument, descriptor);
    _exit(0);
}

static bool await_end(pid_t child, uint64_t timeout_seconds, th_message *reason) {
    int status = 0;
    for (uint64_t waited = 0; waitpid(child, &status, WNOHANG) == 0; waited += POLL_MICROSECONDS) {
        if (waited / 1000000 >= timeout_seconds) {
            /* No wait follows: a process that is stuck in a driver may not even die. */
            kill(child, SIGKILL);
            return th_refuse(reason, "no answer within %" PRIu64 " s", timeout_seconds);
        }
        usleep(POLL_MICROSECONDS);
    }
    if (WIFSIGNALED(status))
        return th_refuse(reason, "it crashed: %s", strsignal(WTERMSIG(status)));
    return WEXITSTATUS(status) == 0 ||
           th_refuse(reason, "it ended with status %d", WEXITSTATUS(status));
}

bool th_probe_run(th_probe probe, const void *argument, uint64_t timeout_seconds, json_t *findings,
                  th_message *reason) {
    /* A file, since a pipe would stay open in whatever the child leaves running. */
    const int descriptor = memfd_create("findings", 0);
    FILE *answers = descriptor >= 0 ? fdopen(descriptor, "r") : NULL;
    if (!answers)
        return th_refuse(reason, "cannot make a file for its answers: %s", strerror(errno));
    signal(SIGCHLD, SIG_DFL);
    fflush(NULL);
    const pid_t child = fork();
    if (child == 0)
        be_child(probe, argument, descriptor);
    const bool ended_well = child > 0 ? await_end(child, timeout_seconds, reason)
                                      : th_refuse(reason, "cannot fork: %s", strerror(errno));
    json_t *finding = NULL;
    lseek(descriptor, 0, SEEK_SET);
    while ((finding = json_loadf(answers, JSON_DISABLE_EOF_CHECK, NULL)))
        json_array_append_new(findings, finding);
    fclose(answers);
    return ended_well;
}
