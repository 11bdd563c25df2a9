#include "observe/record/recorder.h"

#include "base/fork.h"
#include "base/options.h"
#include "observe/record/flight.h"
#include "observe/record/notes.h"
#include "observe/record/output.h"
#include "observe/record/stacks.h"
#include "observe/record/translate.h"
#include "observe/subscriptions.h"

#include <errno.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#define SECOND UINT64_C(1000000000)
#define LONGEST_FLIGHT (UINT64_C(1) << 30)

typedef struct settings {
    uint64_t stacks, last;
} settings;

/* The sink is added and removed outside the lock, during CHANGING. */
typedef enum phase { IDLE, CHANGING, RUNNING } phase;

static struct {
    th_lock lock;
    phase phase;
    bool is_awake;   /* until then it has no file: many children never allocate */
    bool is_growing; /* memory was committed for a block that is yet to come */
    bool has_file, has_saved_oom;
    int error; /* what stopped it */
    pid_t pid;
    th_claim claim;
    settings settings;
    uint64_t began_at, flushed_at;
    uint64_t time, cycles; /* at the latest reading of the clock */
    th_chunks chunks;
    th_names names;
    th_notes notes;
    th_flight flight;
    th_record process;
    th_sink sink;
    th_fork_guard fork_guard;
    th_output output;
    /* Read without the lock, before a stack is taken. */
    _Atomic bool takes_events;
    _Atomic uint64_t number, stacks;
    _Atomic(tally_label_callback) label_callback;
} recorder;

static _Thread_local th_site current_site;

static uint64_t now(void) {
    struct timespec time;
    (void)clock_gettime(CLOCK_MONOTONIC, &time);
    return (uint64_t)time.tv_sec * SECOND + (uint64_t)time.tv_nsec;
}

/* ---- Writing. All of this expects the lock to be held. ---- */

/* The clock is the dearest part of an event, so a burst of events shares one reading. */
TH_INLINE uint64_t event_time(void) {
#ifdef __x86_64__
    enum { CYCLES_PER_READING = 4096 };
    const uint64_t cycles = __builtin_ia32_rdtsc();
    if (cycles - recorder.cycles < CYCLES_PER_READING)
        return recorder.time;
    recorder.cycles = cycles;
#endif
    recorder.time = now() - recorder.began_at;
    return recorder.time;
}

static tally_status report(int error) {
    char text[128];
    return th_fail(TALLY_ERROR_FILE, "cannot record to %s: %s", recorder.output.path,
                   strerror_r(error, text, sizeof text));
}

/* No call is there to return the failure, and silence would pass a cut trace off as whole. */
static TH_COLD bool give_up(int error) {
    char text[128];
    if (recorder.error == 0 && recorder.phase == RUNNING) {
        th_warn("recording to %s has stopped: %s", recorder.output.path,
                strerror_r(error, text, sizeof text));
    }
    recorder.error = recorder.error != 0 ? recorder.error : error;
    recorder.takes_events = false;
    return false;
}

static TH_NOINLINE bool flush(void) {
    const int callers_errno = errno;
    th_chunks_seal(&recorder.chunks);
    int error = recorder.output.is_open ? 0 : th_output_open(&recorder.output, recorder.claim);
    if (error == 0) {
        recorder.has_file = true;
        error = th_output_write(&recorder.output, recorder.chunks.bytes.items,
                                recorder.chunks.bytes.count);
    }
    recorder.chunks.bytes.count = 0;
    const bool is_done = error == 0 || give_up(error);
    errno = callers_errno;
    return is_done;
}

TH_INLINE bool put(const th_record *record) {
    if ((!th_names_are_defined(&recorder.names) &&
         !th_names_define(&recorder.names, &recorder.chunks)) ||
        !th_chunks_put(&recorder.chunks, record))
        return give_up(ENOMEM);
    return !th_chunks_are_full(&recorder.chunks) || !recorder.is_awake || flush();
}

static bool put_replayed(const th_record *record) {
    return put(record);
}

static bool put_opening(void) {
    recorder.names.strings.defined = recorder.names.stacks.defined = 0;
    return th_chunks_put_header(&recorder.chunks) ? put(&recorder.process) : give_up(ENOMEM);
}

static bool put_end(uint64_t reason) {
    return put(&(th_record){now() - recorder.began_at, TH_RECORD_END, 1, {reason}}) && flush();
}

static th_record keeper_record(const th_note *note) {
    return (th_record){event_time(), TH_RECORD_KEEPER, 2, {note->keeper, note->entry.key}};
}

/* Keepers come by the thousand, and would push a flight recorder's events out. So it leaves them in
 * the notes until their block is freed, or the file is written. */
static bool put_keepers(void) {
    bool is_done = true;
    TH_LIST_EACH(th_note, note, &recorder.notes.all) {
        const th_record record = keeper_record(note);
        is_done = is_done && (note->keeper == 0 || put(&record));
    }
    return is_done;
}

static TH_COLD bool save_flight(uint64_t reason) {
    const int error = recorder.output.is_open ? th_output_rewind(&recorder.output) : 0;
    recorder.has_saved_oom = reason == TH_END_OUT_OF_MEMORY;
    return (error == 0 || give_up(error)) && put_opening() &&
           th_flight_replay(&recorder.flight, put_replayed) && put_keepers() && put_end(reason);
}

/* The system may kill a process just after it has grown, so that is when the file must be whole. */
static bool is_worth_flushing(const th_record *record) {
    const bool has_grown = recorder.is_growing && record->kind == TH_RECORD_ALLOC;
    recorder.is_growing = record->kind == TH_RECORD_COMMIT || (recorder.is_growing && !has_grown);
    return has_grown || record->kind == TH_RECORD_OOM || record->kind == TH_RECORD_STEP ||
           record->time - recorder.flushed_at >= SECOND;
}

/* Adds a record that is no reason to write the file. */
static void add_quietly(const th_record *record) {
    if (recorder.settings.last == 0)
        (void)put(record);
    else if (!th_flight_add(&recorder.flight, record, false))
        (void)give_up(ENOMEM);
}

/* Forgets the label and keeper at a block's address. An allocation does so too, since memory that
 * was not recorded may have had the address. */
static TH_NOINLINE void end_note(const tally_event *event) {
    th_note *note = th_notes_find(&recorder.notes, event->address);
    if (note == NULL)
        return;
    if (note->keeper != 0 && recorder.settings.last > 0 && event->kind == TALLY_EVENT_FREE) {
        const th_record record = keeper_record(note);
        add_quietly(&record);
    }
    th_notes_forget(&recorder.notes, note);
}

static void take(const tally_event *event) {
    static const th_site nowhere;
    const bool is_earlier = (event->flags & TALLY_EVENT_IS_EARLIER) != 0;
    const bool has_site = (event->kind == TALLY_EVENT_ALLOC || event->kind == TALLY_EVENT_OOM) &&
                          recorder.sink.wants_sites && !is_earlier &&
                          current_site.recording == recorder.number;
    th_record record;
    if (!th_record_event(&record, event, has_site ? &current_site : &nowhere, &recorder.names))
        return;
    if (recorder.notes.count > 0 &&
        (event->kind == TALLY_EVENT_ALLOC || event->kind == TALLY_EVENT_FREE))
        end_note(event);
    record.time = event_time();
    recorder.is_awake |= !is_earlier && event->kind != TALLY_EVENT_STEP;
    if (recorder.settings.last > 0) {
        if (!th_flight_add(&recorder.flight, &record, is_earlier))
            (void)give_up(ENOMEM);
        else if (event->kind == TALLY_EVENT_OOM)
            (void)save_flight(TH_END_OUT_OF_MEMORY);
    } else if (put(&record) && recorder.is_awake && !is_earlier && is_worth_flushing(&record)) {
        recorder.flushed_at = record.time;
        (void)flush();
    }
}

static void on_event(void *context, const tally_event *event) {
    (void)context;
    th_lock_acquire(&recorder.lock);
    if (recorder.takes_events)
        take(event);
    th_lock_release(&recorder.lock);
}

/* ---- Sites ---- */

static uint64_t native_stack(const void *caller, uint64_t recording, th_frame *frames) {
    void *returns[TH_MAX_FRAMES];
    const size_t count = th_stack_returns(returns, caller);
    th_lock_acquire(&recorder.lock);
    uint64_t stack = th_names_recall(&recorder.names, returns, count);
    th_lock_release(&recorder.lock);
    if (stack != 0)
        return stack;
    for (size_t i = 0; i < count; i++)
        frames[i] = th_stack_locate(returns[i]);
    th_lock_acquire(&recorder.lock);
    if (recorder.takes_events && recorder.number == recording) {
        stack = th_names_stack(&recorder.names, frames, count);
        th_names_remember(&recorder.names, returns, count, stack);
    }
    th_lock_release(&recorder.lock);
    return stack;
}

static th_site find_site(const void *caller, uint64_t stacks, tally_label_callback ask_label) {
    tally_label label = {0};
    if (ask_label != NULL)
        ask_label(&label);
    th_site site = {.recording = recorder.number, .kind = label.kind, .phase = label.phase};
    th_frame frames[TH_MAX_FRAMES];
    size_t count = 0;
    if (stacks == TH_STACKS_NATIVE ||
        (stacks == TH_STACKS_AUTO && !th_stack_from_runtime(frames, &count)))
        site.stack = native_stack(caller, site.recording, frames);
    if (count == 0 && label.module == NULL)
        return site;
    th_lock_acquire(&recorder.lock);
    if (recorder.takes_events) {
        site.stack = count > 0 ? th_names_stack(&recorder.names, frames, count) : site.stack;
        site.module = th_names_string(&recorder.names, label.module);
    }
    th_lock_release(&recorder.lock);
    return site;
}

th_site th_site_enter(const void *caller) {
    static _Thread_local bool is_looking; /* a runtime's callback may run code that allocates */
    const th_site former = current_site;
    const uint64_t stacks = recorder.stacks;
    const tally_label_callback ask_label = recorder.label_callback;
    if (recorder.takes_events && (stacks != TH_STACKS_NONE || ask_label != NULL) && !is_looking &&
        !th_is_in_callout()) {
        is_looking = true;
        current_site = find_site(caller, stacks, ask_label);
        is_looking = false;
    }
    return former;
}

void th_site_leave(th_site former) {
    current_site = former;
}

/* ---- Starting and stopping ---- */

/* Begins this process's history, with no file yet. */
static bool begin(th_claim claim) {
    const settings *chosen = &recorder.settings;
    recorder.takes_events = true;
    th_notes_destroy(&recorder.notes);
    recorder.is_awake = recorder.is_growing = recorder.has_file = recorder.has_saved_oom = false;
    recorder.error = 0;
    recorder.pid = getpid();
    recorder.claim = claim;
    recorder.began_at = now();
    recorder.flushed_at = recorder.time = recorder.cycles = 0;
    recorder.process = th_record_process(chosen->stacks, chosen->last, &recorder.names);
    atomic_store(&recorder.stacks, chosen->stacks);
    return (chosen->last == 0 || th_flight_init(&recorder.flight, chosen->last) ||
            give_up(ENOMEM)) &&
           put_opening();
}

static void begin_in_child(void *context) {
    (void)context;
    if (recorder.takes_events) {
        (void)th_output_close(&recorder.output);
        th_flight_destroy(&recorder.flight);
        (void)begin(TH_CLAIM_BESIDE);
    }
}

static void finish_file(uint64_t reason) {
    if (recorder.takes_events && recorder.is_awake && !recorder.has_saved_oom)
        (void)(recorder.settings.last > 0 ? save_flight(reason) : put_end(reason));
    recorder.takes_events = false;
    const int error = th_output_close(&recorder.output);
    (void)(error == 0 || give_up(error));
}

static tally_status clear_away(uint64_t reason) {
    finish_file(reason);
    th_flight_destroy(&recorder.flight);
    th_names_destroy(&recorder.names);
    th_notes_destroy(&recorder.notes);
    free(recorder.chunks.bytes.items);
    recorder.chunks = (th_chunks){0};
    recorder.phase = IDLE;
    return recorder.error != 0 ? report(recorder.error) : TALLY_OK;
}

static void guard_recorder(void) {
    th_fork_guard_add(&recorder.fork_guard, &recorder.lock, TH_RANK_LEDGER, NULL);
}

static void lock(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    (void)pthread_once(&once, guard_recorder);
    th_lock_acquire(&recorder.lock);
}

static tally_status unlock(tally_status status) {
    th_lock_release(&recorder.lock);
    return status;
}

static tally_status read_settings(const char *text, settings *chosen) {
    static const char *const modes[] = {
        [TH_STACKS_NONE] = "none", [TH_STACKS_AUTO] = "auto", [TH_STACKS_NATIVE] = "native"};
    struct given {
        char stacks[TH_OPTION_NAME_SIZE];
        uint64_t last;
    } given = {"auto", 0};
    static const th_option table[] = {{"stacks", TH_OPTION_NAME, offsetof(struct given, stacks)},
                                      {"last", TH_OPTION_COUNT, offsetof(struct given, last)},
                                      {0}};
    TH_TRY(th_options_parse(text, "recording options", table, &given));
    if (given.last > LONGEST_FLIGHT)
        return th_fail(TALLY_ERROR_BAD_OPTION, "recording options: last is at most 2^30 events");
    for (uint64_t mode = 0; mode < TH_COUNT(modes); mode++) {
        if (strcmp(given.stacks, modes[mode]) == 0) {
            *chosen = (settings){mode, given.last};
            return TALLY_OK;
        }
    }
    return th_fail(TALLY_ERROR_BAD_OPTION,
                   "recording options: bad value '%s' for stacks; expected auto, native or none",
                   given.stacks);
}

static tally_status check_file(settings chosen) {
    const char *obstacle = NULL;
    /* `--record train.py`, with the trace's name forgotten, must not cost the script. */
    if (th_output_holds_other_data(&recorder.output))
        obstacle = "it exists and is not a trace, so it is not replaced";
    else if (chosen.last > 0 && th_output_is_pipe(&recorder.output))
        obstacle = "a flight recorder rewrites its file, which a pipe does not allow";
    return obstacle == NULL ? TALLY_OK
                            : th_fail(TALLY_ERROR_FILE, "cannot record to %s: %s",
                                      recorder.output.path, obstacle);
}

static tally_status prepare(const char *path, settings chosen, th_claim claim) {
    if (recorder.phase != IDLE) {
        return th_fail(TALLY_ERROR_IN_USE, "this process is recording already, to %s",
                       recorder.output.path);
    }
    recorder.has_file = false;
    const int error = th_output_name(&recorder.output, path);
    if (error != 0)
        return report(error);
    TH_TRY(claim == TH_CLAIM_REPLACE ? check_file(chosen) : TALLY_OK);
    recorder.phase = CHANGING;
    recorder.number++;
    recorder.settings = chosen;
    recorder.sink = (th_sink){.callback = on_event,
                              .after_fork = begin_in_child,
                              .is_own = true,
                              .wants_sites = chosen.stacks != TH_STACKS_NONE ||
                                             recorder.label_callback != NULL};
    /* A caller who names the file learns at once whether it can be written. */
    if (!begin(claim) || (claim == TH_CLAIM_REPLACE && !flush()))
        return clear_away(TH_END_STOPPED);
    recorder.is_awake = claim == TH_CLAIM_REPLACE;
    return TALLY_OK;
}

static tally_status start(const char *path, const char *options, th_claim claim) {
    settings chosen;
    TH_TRY(read_settings(options, &chosen));
    lock();
    TH_TRY(unlock(prepare(path, chosen, claim)));
    const tally_status status = th_subscriptions_add_sink(&recorder.sink);
    const bool has_failed = status != TALLY_OK;
    lock();
    recorder.phase = RUNNING;
    if (has_failed)
        (void)clear_away(TH_END_STOPPED);
    else if (recorder.takes_events && recorder.is_awake && chosen.last == 0)
        (void)flush();
    return unlock(status);
}

tally_status tally_record_start(const char *path, const char *options) {
    TH_TRY(th_check_not_in_callout());
    th_recorder_obey_environment();
    return path != NULL ? start(path, options, TH_CLAIM_REPLACE) : th_fail_null("path");
}

tally_status tally_record_stop(void) {
    TH_TRY(th_check_not_in_callout());
    lock();
    if (recorder.phase != RUNNING)
        return unlock(th_fail(TALLY_ERROR_INVALID_ARGUMENT, "this process is not recording"));
    recorder.phase = CHANGING;
    th_lock_release(&recorder.lock);
    (void)th_subscriptions_remove_sink(&recorder.sink);
    lock();
    return unlock(clear_away(TH_END_STOPPED));
}

tally_status tally_record_get_path(char *path, uint64_t capacity) {
    TH_TRY(th_check_not_in_callout());
    if (path == NULL)
        return th_fail_null("path");
    lock();
    if (!recorder.has_file)
        return unlock(th_fail(TALLY_ERROR_FILE, "this process has written no recording"));
    const size_t size = strlen(recorder.output.path) + 1;
    if (size > capacity)
        return unlock(th_fail(TALLY_ERROR_INVALID_ARGUMENT, "the path needs %zu bytes", size));
    memcpy(path, recorder.output.path, size);
    return unlock(TALLY_OK);
}

/* ---- What the program says of its blocks ---- */

tally_status tally_set_label_callback(tally_label_callback callback) {
    recorder.label_callback = callback;
    return TALLY_OK;
}

/* NULL if nothing can be noted. */
static th_note *lock_note(const void *pointer) {
    lock();
    return recorder.takes_events ? th_notes_open(&recorder.notes, th_address_of(pointer)) : NULL;
}

tally_status tally_record_label(const void *pointer, uint32_t kind, const char *module,
                                uint64_t size, const char *device_name) {
    TH_TRY(th_check_not_in_callout());
    if (pointer == NULL)
        return th_fail_null("pointer");
    if (kind < TALLY_MEMORY_WEIGHTS || kind > TALLY_MEMORY_OTHER)
        return th_fail(TALLY_ERROR_INVALID_ARGUMENT, "%u is no kind of memory", kind);
    th_note *note = lock_note(pointer);
    const uint64_t name = note != NULL ? th_names_string(&recorder.names, module) : 0;
    if (note != NULL && (note->kind != kind || note->module != name)) {
        note->kind = kind;
        note->module = name;
        const uint64_t device = th_names_string(&recorder.names, device_name);
        add_quietly(&(th_record){
            event_time(), TH_RECORD_LABEL, 5, {device, note->entry.key, kind, name, size}});
    }
    return unlock(TALLY_OK);
}

tally_status tally_record_keeper(const void *pointer, const char *description) {
    TH_TRY(th_check_not_in_callout());
    if (pointer == NULL || description == NULL)
        return th_fail_null(pointer == NULL ? "pointer" : "description");
    th_note *note = lock_note(pointer);
    const uint64_t keeper = note != NULL ? th_names_string(&recorder.names, description) : 0;
    if (keeper != 0 && note->keeper != keeper) {
        note->keeper = keeper;
        const th_record record = keeper_record(note);
        (void)(recorder.settings.last > 0 || put(&record));
    }
    return unlock(TALLY_OK);
}

/* ---- The process's start and end ---- */

__attribute__((destructor)) static void finish_at_exit(void) {
    if (recorder.number > 0 && th_lock_try_at_exit(&recorder.lock)) {
        if (recorder.phase != IDLE && recorder.pid == getpid())
            finish_file(TH_END_EXIT);
        th_lock_release(&recorder.lock);
    }
}

static void start_as_told(void) {
    const char *order = secure_getenv(TH_RECORD_VARIABLE);
    char *copy = order != NULL ? strdup(order) : NULL;
    char *path = copy;
    const char *runner = strsep(&path, ";");
    const char *options = strsep(&path, ";");
    if (runner != NULL && path != NULL) {
        const bool is_the_program = strtol(runner, NULL, 10) == getppid();
        if (start(path, options, is_the_program ? TH_CLAIM_IF_EMPTY : TH_CLAIM_BESIDE) != TALLY_OK)
            th_warn("%s", tally_last_error());
    }
    free(copy);
}

void th_recorder_obey_environment(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    (void)pthread_once(&once, start_as_told);
}
