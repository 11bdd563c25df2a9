/* Finds a backend by name, and works out what it can do. */
#include "check/subject.h"

#include "check/watch.h"

#include <tallyheap/sim.h>

#include <dlfcn.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

th_subject th_tested;

static bool is_built_in;
static bool is_simulated;
static tally_device built_in;

void th_require_ok(const char *call, tally_status status) {
    /* A callback that runs out of memory leaves no message. */
    const bool has_message = status == TALLY_ERROR_DRIVER || strncmp(call, "tally_", 6) == 0;
    TH_REQUIRE(status == TALLY_OK, "`%s` failed: %s", call,
               has_message && tally_last_error()[0] ? tally_last_error()
                                                    : tally_status_name(status));
}

/* ---- Work on memory that the host can touch ---- */

static tally_status host_fill(void *context, tally_stream stream, uint64_t address, uint8_t byte,
                              uint64_t size) {
    (void)context, (void)stream;
    memset(th_pointer_to(address), byte, size);
    return TALLY_OK;
}

static tally_status host_read(void *context, tally_stream stream, void *target, uint64_t source,
                              uint64_t size) {
    (void)context, (void)stream;
    memcpy(target, th_pointer_to(source), size);
    return TALLY_OK;
}

static tally_status host_copy(void *context, tally_stream stream, uint64_t target, uint64_t source,
                              uint64_t size) {
    return host_read(context, stream, th_pointer_to(target), source, size);
}

/* ---- Work on the simulated device, which holds no bytes and refuses a race instead ---- */

static tally_status sim_stream_create(void *context, tally_stream *stream) {
    static _Atomic uint64_t latest;
    (void)context;
    *stream = th_pointer_to(++latest);
    return TALLY_OK;
}

static tally_status sim_stream_destroy(void *context, tally_stream stream) {
    (void)context;
    return tally_sim_finish(built_in, stream);
}

static tally_status sim_fill(void *context, tally_stream stream, uint64_t address, uint8_t byte,
                             uint64_t size) {
    (void)context, (void)byte;
    return tally_sim_launch(built_in, stream, TALLY_SIM_WRITE, th_pointer_to(address), size);
}

static tally_status sim_copy(void *context, tally_stream stream, uint64_t target, uint64_t source,
                             uint64_t size) {
    const tally_status status =
        tally_sim_launch(built_in, stream, TALLY_SIM_READ, th_pointer_to(source), size);
    return status == TALLY_OK ? sim_fill(context, stream, target, 0, size) : status;
}

static tally_status sim_read(void *context, tally_stream stream, void *target, uint64_t source,
                             uint64_t size) {
    (void)context, (void)target;
    const tally_status status =
        tally_sim_launch(built_in, stream, TALLY_SIM_READ, th_pointer_to(source), size);
    return status == TALLY_OK ? tally_sim_finish(built_in, stream) : status;
}

static void supply_work(tally_backend *table) {
    const bool is_host_memory =
        (is_built_in && built_in == TALLY_CPU) || (table->flags & TALLY_BACKEND_HOST_ACCESS) != 0;
    if (is_simulated) {
        table->stream_create = sim_stream_create;
        table->stream_destroy = sim_stream_destroy;
        table->fill = sim_fill;
        table->copy = sim_copy;
        table->read = sim_read;
    } else if (is_host_memory && table->fill == NULL && table->read == NULL) {
        table->fill = host_fill;
        table->copy = host_copy;
        table->read = host_read;
    }
}

/* ---- Opening ---- */

static void open_built_in(const char *name, tally_backend *table) {
    const bool is_plain = strcmp(name, "sim-plain") == 0;
    is_built_in = true;
    is_simulated = is_plain || strcmp(name, "sim") == 0;
    const tally_status status =
        is_simulated
            ? tally_sim_open(is_plain ? "lag:256,virtual_memory:False" : "lag:256", &built_in)
            : tally_device_find(strcmp(name, "host") == 0 ? "cpu" : name, &built_in);
    if (status != TALLY_OK) {
        th_rule_unavailable("cannot open the backend: %s%s", tally_last_error(),
                            status == TALLY_ERROR_UNKNOWN_DEVICE
                                ? "\nA backend is host, sim, sim-plain, a device, or the path of a "
                                  "library, such as ./libchip.so"
                                : "");
    }
    *table = (tally_backend)TALLY_INIT(tally_backend);
    TH_API(tally_device_get_backend, built_in, table);
}

/* Cuts ":N" off the end of a path. */
static uint32_t take_index(char *path) {
    char *colon = strrchr(path, ':');
    const size_t digits = colon != NULL ? strspn(colon + 1, "0123456789") : 0;
    if (digits == 0 || digits > 9 || colon[1 + digits] != '\0')
        return 0;
    *colon = '\0';
    return (uint32_t)strtoul(colon + 1, NULL, 10);
}

static void open_library(const char *name, tally_backend *table) {
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s", name);
    const uint32_t index = take_index(path);
    void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    if (library == NULL)
        th_rule_unavailable("cannot load the backend: %s", dlerror());
    void *symbol = dlsym(library, "tally_backend_entry");
    if (symbol == NULL)
        th_rule_unavailable("%s does not export tally_backend_entry", path);
    tally_status (*entry)(uint32_t, const tally_backend **) = NULL;
    memcpy(&entry, &symbol, sizeof entry);
    const tally_backend *theirs = NULL;
    const tally_status status = entry(index, &theirs);
    if (status != TALLY_OK) {
        th_rule_unavailable("%s cannot open device %" PRIu32 ": %s", path, index,
                            tally_last_error()[0] ? tally_last_error() : tally_status_name(status));
    }
    TH_REQUIRE(theirs != NULL, "tally_backend_entry succeeded and gave no table");
    TH_REQUIRE(theirs->struct_size >= offsetof(tally_backend, close),
               "struct_size is %" PRIu64 ": set it to sizeof(tally_backend)", theirs->struct_size);
    memset(table, 0, sizeof *table);
    memcpy(table, theirs, th_min(th_round_down(theirs->struct_size, 8), sizeof *table));
    table->struct_size = sizeof *table;
}

static unsigned abilities_of(const tally_backend *table) {
    const bool is_synchronous = (table->flags & TALLY_BACKEND_SYNCHRONOUS) != 0;
    const bool has_events = table->event_record != NULL && !is_synchronous;
    const bool has_work = table->fill != NULL && table->read != NULL && th_has_places();
    return (has_work ? TH_HAS_WORK : 0U) | (has_work && !is_simulated ? TH_HAS_BYTES : 0U) |
           (has_work && table->copy != NULL ? TH_HAS_COPY : 0U) |
           (table->memory_info != NULL ? TH_HAS_MEMORY_INFO : 0U) |
           (table->reserve != NULL ? TH_HAS_VIRTUAL_MEMORY : 0U) |
           (table->flags & TALLY_BACKEND_ALIASING ? TH_HAS_ALIASING : 0U) |
           (has_events ? TH_HAS_EVENTS : 0U) |
           (table->stream_create != NULL ? TH_HAS_STREAM_CREATE : 0U) |
           (table->stream_wait != NULL ? TH_HAS_STREAM_WAIT : 0U) |
           (table->synchronize_device != NULL ? TH_HAS_DEVICE_WAIT : 0U) |
           (table->drain != NULL ? TH_HAS_DRAIN : 0U) |
           (table->stream_is_capturing != NULL ? TH_HAS_CAPTURE : 0U) |
           (table->per_thread_stream != NULL ? TH_HAS_PER_THREAD_STREAM : 0U) |
           (table->identity != NULL ? TH_HAS_IDENTITY : 0U) |
           (is_synchronous ? TH_IS_SYNCHRONOUS : 0U) |
           (!is_synchronous && !has_events ? TH_MUST_WAIT_IN_FREE : 0U);
}

const char *th_why_unable(unsigned missing) {
    static const struct {
        unsigned ability;
        const char *reason;
    } reasons[] = {
        {TH_IS_SYNCHRONOUS, "only for a backend with TALLY_BACKEND_SYNCHRONOUS"},
        {TH_MUST_WAIT_IN_FREE, "only for a backend that queues work and has no events"},
        {TH_HAS_VIRTUAL_MEMORY, "no virtual memory"},
        {TH_HAS_ALIASING, "no TALLY_BACKEND_ALIASING"},
        {TH_HAS_EVENTS, "no streams"},
        {TH_HAS_STREAM_WAIT, "no `stream_wait`"},
        {TH_HAS_DEVICE_WAIT, "no `synchronize_device`"},
        {TH_HAS_DRAIN, "no `drain`"},
        {TH_HAS_CAPTURE, "no `stream_is_capturing`"},
        {TH_HAS_PER_THREAD_STREAM, "no `per_thread_stream`"},
        {TH_HAS_MEMORY_INFO, "no `memory_info`"},
        {TH_HAS_IDENTITY, "no `identity`"},
        {TH_HAS_WORK, "no `fill` and `read`, or handles without TALLY_BACKEND_HANDLE_OFFSETS"},
        {TH_HAS_BYTES, "the device holds no bytes"},
        {TH_HAS_COPY, "no `copy`"},
        {TH_HAS_STREAM_CREATE, "no `stream_create`"},
    };
    for (size_t i = 0; i < TH_COUNT(reasons); i++)
        if ((missing & reasons[i].ability) != 0)
            return reasons[i].reason;
    return NULL;
}

void th_subject_open(const char *name) {
    /* The rules choose their own options. */
    unsetenv("TALLYHEAP_CONF");
    const bool is_library = strchr(name, '/') != NULL;
    tally_backend table;
    th_watch_enter(is_library ? "tally_backend_entry" : "open");
    (is_library ? open_library : open_built_in)(name, &table);
    th_watch_leave();
    th_tested.identity = table.identity;
    supply_work(&table);
    th_watch(&table);
    TH_API(tally_device_open, &table, &th_tested.device);
    th_tested.table = (tally_backend)TALLY_INIT(tally_backend);
    TH_API(tally_device_get_backend, th_tested.device, &th_tested.table);
    th_tested.abilities = abilities_of(&th_tested.table);
    th_tested.page = th_max(th_tested.table.granularity, 2 * TH_MIB);
}

void th_subject_close(void) {
    if (is_simulated) {
        tally_sim_report report = TALLY_INIT(tally_sim_report);
        TH_API(tally_sim_get_report, built_in, &report);
        TH_REQUIRE(report.misuses == 0, "the device was misused: %s", report.first_misuse);
    }
    th_watch_enter("close");
    TH_API(tally_device_close, th_tested.device);
    if (is_built_in)
        TH_API(tally_device_close, built_in);
    th_watch_leave();
}
