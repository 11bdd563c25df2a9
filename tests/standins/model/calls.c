#include "model.h"

#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

model_state model;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static const char *current_function;
static result refusal;
static uint64_t resets, threads;

void *new_record(size_t size) {
    void *record = calloc(1, size);
    if (record == NULL)
        abort();
    return record;
}

thread_state *this_thread(void) {
    static _Thread_local thread_state state;
    if (state.resets_seen != resets)
        state = (thread_state){.id = ++threads,
                               .resets_seen = resets,
                               .device = driver.starts_by_itself ? 0 : STANDIN_NO_DEVICE};
    return &state;
}

void model_reset(void) {
    events_reset();
    captures_reset();
    streams_reset();
    memory_reset();
#define INITIAL(name, initial) .name = (initial),
    model = (model_state){MODEL_SETTINGS(INITIAL).is_started = driver.starts_by_itself};
    resets++;
}

void count_violation(const char *format, ...) {
    char reason[160];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(reason, sizeof reason, format, arguments);
    va_end(arguments);
    snprintf(model.last_violation, sizeof model.last_violation, "%s: %s", current_function, reason);
    if (model.violations++ == 0)
        memcpy(model.first_violation, model.last_violation, sizeof model.first_violation);
    if (model.prints)
        fprintf(stderr, "stand-in %s: %s\n", driver.name, model.last_violation);
}

static result admit(int traits) {
    REQUIRE(!(traits & NEEDS_START) || model.is_started, NOT_INITIALIZED,
            "the driver is not started");
    if (traits & NEEDS_CONTEXT) {
        const int device = this_thread()->device;
        REQUIRE(device != STANDIN_NO_DEVICE, NO_CONTEXT, "no context is current");
        REQUIRE(driver.starts_by_itself || model.references[device] > 0, NO_CONTEXT,
                "the current context was released");
    }
    if (traits & UNSAFE_IN_CAPTURE)
        TRY(captures_allow_unsafe_call());
    if ((traits & CAN_FAIL) && model.failures_left > 0 && --model.calls_until_failure <= 0) {
        model.failures_left--;
        model.injected_failures++;
        return model.fails_for_memory && (traits & NEEDS_MEMORY) ? OUT_OF_MEMORY : INJECTED;
    }
    return OK;
}

bool model_go_on(result outcome) {
    refusal = outcome;
    return outcome == OK;
}

bool model_enter(const char *function, int traits, int64_t *count) {
    pthread_mutex_lock(&lock);
    current_function = function;
    model.calls += !(traits & CONTROL_CALL);
    if (count != NULL)
        ++*count;
    return model_go_on(admit(traits));
}

int model_leave(result outcome) {
    const int code = driver.codes[refusal != OK ? refusal : outcome];
    if (code != 0)
        this_thread()->last_error = code;
    pthread_mutex_unlock(&lock);
    return code;
}

int take_last_error(void) {
    int code = 0;
    (void)DRIVER_CALL(0, NULL,
                      (code = this_thread()->last_error, this_thread()->last_error = 0, OK));
    return code;
}

const char *code_text(int code) {
    static const char *const texts[RESULT_COUNT] = {
        [OK] = "no error",
        [INVALID_VALUE] = "invalid argument",
        [OUT_OF_MEMORY] = "out of memory",
        [NOT_INITIALIZED] = "not initialized",
        [NO_DEVICE] = "no device",
        [INVALID_DEVICE] = "invalid device",
        [NO_CONTEXT] = "invalid context",
        [INVALID_HANDLE] = "invalid handle",
        [NOT_READY] = "not ready",
        [NOT_SUPPORTED] = "not supported",
        [PEER_UNSUPPORTED] = "no peer access between these devices",
        [PEER_ALREADY_ENABLED] = "peer access is already enabled",
        [ILLEGAL_ADDRESS] = "illegal address",
        [CAPTURE_FORBIDS] = "not permitted during capture",
        [CAPTURE_INVALIDATED] = "the capture was invalidated",
        [CAPTURE_ISOLATION] = "dependency on uncaptured work",
        [CAPTURE_IMPLICIT] = "the legacy stream would depend on a capture",
        [CAPTURED_EVENT] = "the event was recorded in a capture",
        [OTHER_CONTEXT] = "the stream is not in the current context",
        [NO_EVENTS] = "no event is free",
        [INJECTED] = "injected failure",
    };
    for (int i = 0; i < RESULT_COUNT; i++)
        if (driver.codes[i] == code)
            return texts[i];
    return "unknown code";
}

result model_start(void) {
    model.is_started = true;
    return model.devices > 0 ? OK : NO_DEVICE;
}

result device_check(int device) {
    REQUIRE(device >= 0 && device < model.devices, INVALID_DEVICE, "there is no device %d", device);
    return OK;
}

result device_retain(int device) {
    TRY(device_check(device));
    model.references[device]++;
    model.context_references++;
    return OK;
}

result device_release(int device) {
    TRY(device_check(device));
    REQUIRE(model.references[device] > 0, NO_CONTEXT, "the context is not retained");
    if (--model.references[device] == 0 && !driver.starts_by_itself)
        memory_disable_peer(device);
    model.context_references--;
    return OK;
}

result device_uuid(int device, unsigned char uuid[16]) {
    TRY(device_check(device));
    for (int i = 0; i < 16; i++)
        uuid[i] = (unsigned char)(0x10 * i + device);
    return OK;
}

result context_find(const void *context, int *device) {
    for (*device = 0; *device < model.devices; ++*device)
        if (context == context_of(*device) && model.references[*device] > 0)
            return OK;
    return violation(NO_CONTEXT, "%p is not a live context", context);
}

result exchange_capture_mode(int *mode) {
    REQUIRE(*mode >= STANDIN_CAPTURE_GLOBAL && *mode <= STANDIN_CAPTURE_RELAXED, INVALID_VALUE,
            "%d is not a capture mode", *mode);
    const int former = this_thread()->capture_mode;
    this_thread()->capture_mode = *mode;
    *mode = former;
    return OK;
}
