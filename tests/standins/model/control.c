#include "model.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define CONTROL(action) DRIVER_CALL(CONTROL_CALL, NULL, action)
#define CONTROL_DO(statement) (void)CONTROL(((statement), OK))

static int64_t *field_named(const char *name) {
#define ENTRY(field, initial) {#field, &model.field},
    static const struct {
        const char *name;
        int64_t *value;
    } fields[] = {MODEL_SETTINGS(ENTRY) MODEL_COUNTS(ENTRY)};
    for (size_t i = 0; i < sizeof fields / sizeof fields[0]; i++)
        if (strcmp(fields[i].name, name) == 0)
            return fields[i].value;
    fprintf(stderr, "stand-in %s: no setting or count is named '%s'\n", driver.name, name);
    abort();
}

void standin_set(const char *name, int64_t value) {
    int64_t *field = field_named(name);
    CONTROL_DO(*field = field == &model.devices && value > MAX_DEVICES ? MAX_DEVICES : value);
}

int64_t standin_get(const char *name) {
    int64_t value = 0;
    CONTROL_DO(value = *field_named(name));
    return value;
}

void standin_reset(void) {
    CONTROL_DO(model_reset());
}

__attribute__((constructor)) static void read_environment(void) {
    model_reset();
    for (const char *text = getenv("TALLYHEAP_STANDIN"); text != NULL && *text != '\0';) {
        char name[32];
        const size_t length = strcspn(text, ":");
        char *end = NULL;
        const int64_t value = text[length] == ':' ? strtoll(text + length + 1, &end, 10) : 0;
        if (end == NULL || end == text + length + 1 || (*end != ',' && *end != '\0')) {
            fprintf(stderr, "TALLYHEAP_STANDIN: expected name:number at '%s'\n", text);
            abort();
        }
        snprintf(name, sizeof name, "%.*s", (int)length, text);
        standin_set(name, value);
        text = end + (*end == ',');
    }
}

const char *standin_first_violation(void) {
    return model.first_violation;
}

const char *standin_last_violation(void) {
    return model.last_violation;
}

void standin_fail(int64_t nth, int64_t count, int out_of_memory) {
    CONTROL_DO((model.calls_until_failure = nth, model.failures_left = count,
                model.fails_for_memory = out_of_memory));
}

static result use_device(int device) {
    model.is_started = true;
    if (device != STANDIN_NO_DEVICE) {
        TRY(device_check(device));
        /* The framework's own reference, which the count leaves out. */
        model.references[device] += !model.is_held_by_framework[device];
        model.is_held_by_framework[device] = true;
    }
    this_thread()->device = device == STANDIN_NO_DEVICE && driver.starts_by_itself ? 0 : device;
    return OK;
}

void standin_use_device(int device) {
    (void)CONTROL(use_device(device));
}

static thread_state thread_now(void) {
    thread_state state = {0};
    CONTROL_DO(state = *this_thread());
    return state;
}

int standin_current_device(void) {
    return thread_now().device;
}

int standin_capture_mode(void) {
    return thread_now().capture_mode;
}

int standin_last_error(void) {
    return thread_now().last_error;
}

void *standin_stream_create(int is_blocking) {
    void *stream = NULL;
    (void)DRIVER_CALL(CONTROL_CALL | NEEDS_CONTEXT, NULL, stream_create(is_blocking, &stream));
    return stream;
}

int standin_stream_destroy(void *stream) {
    return CONTROL(stream_destroy(stream));
}

void *standin_event_create(void) {
    void *event = NULL;
    (void)DRIVER_CALL(CONTROL_CALL | NEEDS_CONTEXT, NULL, event_create(&event));
    return event;
}

int standin_event_destroy(void *event) {
    return CONTROL(event_destroy(event));
}

int standin_event_record(void *event, void *stream) {
    return CONTROL(event_record(event, stream));
}

int standin_stream_wait(void *stream, void *event) {
    return CONTROL(stream_wait(stream, event));
}

static result launch(void *stream, work launched, const void *argument, uint64_t argument_size) {
    REQUIRE(argument_size <= sizeof launched.argument, INVALID_VALUE, "the argument is too large");
    if (argument_size > 0)
        memcpy(launched.argument, argument, argument_size);
    return stream_launch(stream, &launched);
}

int standin_launch(void *stream, standin_kernel kernel, void *memory, uint64_t size,
                   const void *argument, uint64_t argument_size) {
    const work launched = {.kernel = kernel, .target = {memory, size}};
    return CONTROL(launch(stream, launched, argument, argument_size));
}

int standin_run(void *stream, uint64_t count) {
    return CONTROL(stream_run(stream, count));
}

void standin_run_all(void) {
    CONTROL_DO(streams_drain(STANDIN_NO_DEVICE));
}

int standin_begin_capture(void *stream, int mode) {
    return CONTROL(capture_begin(stream, mode));
}

int standin_end_capture(void *stream, void **graph) {
    return CONTROL(capture_end(stream, graph));
}

int standin_launch_graph(void *graph, void *stream) {
    return CONTROL(graph_launch(graph, stream));
}

void *standin_graph_of(void *stream) {
    void *graph = NULL;
    (void)CONTROL(capture_graph(stream, &graph));
    return graph;
}

int standin_place_of(const void *address) {
    int place = STANDIN_NO_DEVICE;
    CONTROL_DO(place = memory_place(address));
    return place;
}

int standin_is_plain(const void *address) {
    bool is_plain = false;
    CONTROL_DO(is_plain = memory_is_plain(address));
    return is_plain;
}
