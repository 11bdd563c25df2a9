/* The simulated device's backend table: locking, counting and planned failures. */
#include "backend/sim/model.h"
#include "base/options.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* No processor maps these addresses, so the host faults if it touches one. */
#define FIRST_ADDRESS (UINT64_C(1) << 62)
#define DEFAULT_CAPACITY (80 * TH_GIB)
enum { MISUSE_CODE = 1, INJECTED_CODE = 999 };

tally_status th_sim_misuse(th_sim *sim, const char *format, ...) {
    char text[sizeof sim->report.first_misuse] = "";
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    if (sim->report.misuses++ == 0)
        memcpy(sim->report.first_misuse, text, sizeof text);
    return tally_backend_error(MISUSE_CODE, text);
}

void *th_sim_record_add(th_spans *set, size_t record_size, th_span span) {
    th_span *record = th_spans_reserve(set) == TALLY_OK ? calloc(1, record_size) : NULL;
    if (record != NULL) {
        *record = span;
        th_spans_insert(set, record);
    }
    return record;
}

void th_sim_record_drop(th_spans *set, th_span *record) {
    th_spans_remove(set, record);
    free(record);
}

static tally_status planned_failure(th_sim *sim) {
    if (sim->failures_left == 0)
        return TALLY_OK;
    if (sim->calls_until_failure > 0) {
        sim->calls_until_failure--;
        return TALLY_OK;
    }
    sim->failures_left--;
    sim->report.injected_failures++;
    return sim->failure == TALLY_ERROR_DRIVER
               ? tally_backend_error(INJECTED_CODE, "injected failure")
               : sim->failure;
}

#define UNPACK(...) __VA_ARGS__

/* Defines the callback `name`, which counts itself and then runs `rule` under the lock. */
#define CALLBACK(name, counter, rule, parameters, arguments)                                       \
    static tally_status name(void *context, UNPACK parameters) {                                   \
        th_sim *sim = context;                                                                     \
        th_lock_acquire(&sim->lock);                                                               \
        sim->report.counter++;                                                                     \
        tally_status status = planned_failure(sim);                                                \
        status = status == TALLY_OK ? rule(sim, UNPACK arguments) : status;                        \
        th_lock_release(&sim->lock);                                                               \
        return status;                                                                             \
    }

/* clang-format off */
CALLBACK(on_allocate, allocate_calls, th_sim_allocate, (uint64_t n, uint64_t *at), (n, at))
CALLBACK(on_free, free_calls, th_sim_free, (uint64_t at, uint64_t n), (at, n))
CALLBACK(on_reserve, reserve_calls, th_sim_reserve, (uint64_t n, uint64_t *at), (n, at))
CALLBACK(on_unreserve, unreserve_calls, th_sim_unreserve, (uint64_t at, uint64_t n), (at, n))
CALLBACK(on_create, create_calls, th_sim_extent_create, (uint64_t n, uint64_t *id), (n, id))
CALLBACK(on_release, release_calls, th_sim_extent_release, (uint64_t id, uint64_t n), (id, n))
CALLBACK(on_map, map_calls, th_sim_map, (uint64_t at, uint64_t n, uint64_t id), (at, n, id))
CALLBACK(on_unmap, unmap_calls, th_sim_unmap, (uint64_t at, uint64_t n), (at, n))
CALLBACK(on_set_access, set_access_calls, th_sim_set_access, (uint64_t at, uint64_t n), (at, n))
CALLBACK(on_event_create, event_calls, th_sim_event_create, (void **event), (event))
CALLBACK(on_event_destroy, event_calls, th_sim_event_destroy, (void *event), (event))
CALLBACK(on_record, event_calls, th_sim_event_record, (void *event, tally_stream on), (event, on))
CALLBACK(on_query, event_calls, th_sim_event_query, (void *event, int32_t *done), (event, done))
CALLBACK(on_wait, device_waits, th_sim_stream_wait, (tally_stream on, void *event), (on, event))
/* clang-format on */

/* A wait counts only if it really waits. It is for the whole device if `event` is NULL. */
static tally_status host_wait(th_sim *sim, void *const *event) {
    th_lock_acquire(&sim->lock);
    tally_status status = planned_failure(sim);
    if (status == TALLY_OK)
        status = event != NULL ? th_sim_event_synchronize(sim, *event) : th_sim_synchronize(sim);
    th_lock_release(&sim->lock);
    return status;
}

static tally_status on_synchronize(void *context, void *event) {
    return host_wait(context, &event);
}

static tally_status on_synchronize_device(void *context) {
    return host_wait(context, NULL);
}

static tally_status on_memory_info(void *context, int64_t *free_bytes, int64_t *total_bytes) {
    th_sim *sim = context;
    th_lock_acquire(&sim->lock);
    *total_bytes = (int64_t)sim->options.capacity;
    *free_bytes = *total_bytes - sim->report.used_bytes;
    th_lock_release(&sim->lock);
    return TALLY_OK;
}

static void on_close(void *context) {
    th_sim *sim = context;
    th_fork_guard_remove(&sim->fork_guard);
    th_sim_streams_destroy(sim);
    th_spans *sets[] = {&sim->areas, &sim->extents, &sim->mappings, &sim->events};
    for (size_t i = 0; i < TH_COUNT(sets); i++) {
        for (size_t j = 0; j < sets[i]->count; j++)
            free(sets[i]->items[j]);
        free(sets[i]->items);
    }
    free(sim);
}

static void fill_table(th_sim *sim, tally_backend *backend) {
    *backend =
        (tally_backend){.struct_size = sizeof *backend,
                        .version = TALLY_BACKEND_VERSION,
                        .name = sim->options.virtual_memory ? "sim" : "sim-plain",
                        .context = sim,
                        .flags = sim->options.aliasing ? TALLY_BACKEND_ALIASING : 0,
                        .identity = sim->options.identity[0] != '\0' ? sim->options.identity : NULL,
                        .granularity = TH_SIM_PAGE,
                        .allocate = on_allocate,
                        .free = on_free,
                        .close = on_close,
                        .memory_info = on_memory_info,
                        .event_create = on_event_create,
                        .event_destroy = on_event_destroy,
                        .event_record = on_record,
                        .event_query = on_query,
                        .event_synchronize = on_synchronize,
                        .stream_wait = on_wait,
                        .synchronize_device = on_synchronize_device};
    if (sim->options.virtual_memory) {
        backend->reserve = on_reserve;
        backend->unreserve = on_unreserve;
        backend->create = on_create;
        backend->release = on_release;
        backend->map = on_map;
        backend->unmap = on_unmap;
        backend->set_access = on_set_access;
    }
}

tally_status th_sim_create(const char *options, uint32_t index, tally_backend *backend) {
    static const th_option table[] = {
        {"capacity", TH_OPTION_SIZE, offsetof(th_sim_options, capacity)},
        {"virtual_memory", TH_OPTION_FLAG, offsetof(th_sim_options, virtual_memory)},
        {"aliasing", TH_OPTION_FLAG, offsetof(th_sim_options, aliasing)},
        {"identity", TH_OPTION_NAME, offsetof(th_sim_options, identity)},
        {"lag", TH_OPTION_COUNT, offsetof(th_sim_options, lag)},
        {"max_reservation", TH_OPTION_BOUND, offsetof(th_sim_options, max_reservation)},
        {0},
    };
    th_sim_options chosen = {.capacity = DEFAULT_CAPACITY,
                             .max_reservation = TH_NO_BOUND,
                             .virtual_memory = true,
                             .aliasing = true};
    TH_TRY(th_options_parse(options, "sim options", table, &chosen));
    th_sim *sim = calloc(1, sizeof *sim);
    if (sim == NULL)
        return th_fail_host_memory();
    sim->options = chosen;
    sim->first_address = FIRST_ADDRESS + index * TH_SIM_ADDRESS_SPACE;
    th_fork_guard_add(&sim->fork_guard, &sim->lock, TH_RANK_BACKEND, NULL);
    fill_table(sim, backend);
    return TALLY_OK;
}

void th_sim_fail(th_sim *sim, uint64_t nth, uint64_t count, tally_status status) {
    th_lock_acquire(&sim->lock);
    sim->calls_until_failure = nth - 1;
    sim->failures_left = count;
    sim->failure = status;
    th_lock_release(&sim->lock);
}

void th_sim_read_report(th_sim *sim, tally_sim_report *report) {
    th_lock_acquire(&sim->lock);
    *report = sim->report;
    report->live_events = (int64_t)sim->events.count;
    th_lock_release(&sim->lock);
    report->driver_calls = report->allocate_calls + report->free_calls + report->reserve_calls +
                           report->unreserve_calls + report->create_calls + report->release_calls +
                           report->map_calls + report->unmap_calls + report->set_access_calls;
}
