/* The state of a simulated device. All functions here expect its lock to be held. */
#ifndef TH_BACKEND_SIM_MODEL_H
#define TH_BACKEND_SIM_MODEL_H

#include "backend/sim/sim.h"
#include "base/fork.h"
#include "base/options.h"

#define TH_SIM_PAGE (2 * TH_MIB)
#define TH_SIM_ADDRESS_SPACE (UINT64_C(1) << 55)

/* A plain allocation or a reservation. */
typedef struct th_sim_area {
    th_span span;
    bool is_reservation;
} th_sim_area;

typedef struct th_sim_extent {
    th_span span; /* the address is the handle, and the size is 1 */
    uint64_t bytes;
    th_list mappings;
} th_sim_extent;

typedef struct th_sim_mapping {
    th_span span;
    th_link link;
    th_sim_extent *extent;
    bool is_accessible;
} th_sim_mapping;

/* For each stream, by position, the time of its latest operation that comes before some point. */
typedef TH_ARRAY(uint64_t) th_sim_history;

typedef struct th_sim_operation {
    th_span range;
    uint64_t time;
    bool writes;
} th_sim_operation;

typedef struct th_sim_stream {
    tally_stream handle;
    th_sim_history history;
    uint64_t waited_until;
    TH_ARRAY(th_sim_operation) queue;
    size_t first_running;
} th_sim_stream;

typedef struct th_sim_event {
    th_span span; /* the address is the handle, and the size is 1 */
    th_sim_history history;
} th_sim_event;

typedef struct th_sim_options {
    uint64_t capacity, lag, max_reservation;
    bool virtual_memory, aliasing;
    char identity[TH_OPTION_NAME_SIZE];
} th_sim_options;

struct th_sim {
    th_lock lock;
    th_fork_guard fork_guard;
    th_sim_options options;
    uint64_t first_address;
    uint64_t last_handle;
    th_spans areas, extents, mappings, events;
    TH_ARRAY(th_sim_stream) streams;
    uint64_t now;
    uint64_t calls_until_failure, failures_left;
    tally_status failure;
    tally_sim_report report;
};

/* Counts a broken rule, and returns the error for it. */
TH_PRINTF(2) tally_status th_sim_misuse(th_sim *sim, const char *format, ...);

/* A zeroed record that starts with `span`, added to `set`. NULL if host memory ran out. */
void *th_sim_record_add(th_spans *set, size_t record_size, th_span span);
void th_sim_record_drop(th_spans *set, th_span *record);

tally_status th_sim_allocate(th_sim *sim, uint64_t size, uint64_t *address);
tally_status th_sim_free(th_sim *sim, uint64_t address, uint64_t size);
tally_status th_sim_reserve(th_sim *sim, uint64_t size, uint64_t *address);
tally_status th_sim_unreserve(th_sim *sim, uint64_t address, uint64_t size);
tally_status th_sim_extent_create(th_sim *sim, uint64_t size, uint64_t *handle);
tally_status th_sim_extent_release(th_sim *sim, uint64_t handle, uint64_t size);
tally_status th_sim_map(th_sim *sim, uint64_t address, uint64_t size, uint64_t handle);
tally_status th_sim_unmap(th_sim *sim, uint64_t address, uint64_t size);
tally_status th_sim_set_access(th_sim *sim, uint64_t address, uint64_t size);
bool th_sim_is_accessible(const th_sim *sim, th_span range);

tally_status th_sim_event_create(th_sim *sim, void **handle);
tally_status th_sim_event_destroy(th_sim *sim, void *handle);
tally_status th_sim_event_record(th_sim *sim, void *handle, tally_stream stream);
tally_status th_sim_event_query(th_sim *sim, void *handle, int32_t *done);
tally_status th_sim_event_synchronize(th_sim *sim, void *handle);
tally_status th_sim_stream_wait(th_sim *sim, tally_stream stream, void *handle);
bool th_sim_is_in_use(th_sim *sim, th_span range);
void th_sim_streams_destroy(th_sim *sim);
tally_status th_sim_synchronize(th_sim *sim);

#endif
