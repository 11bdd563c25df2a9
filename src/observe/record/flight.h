/* The flight recorder's memory: the latest records, and the state from which they start. */
#ifndef TH_OBSERVE_RECORD_FLIGHT_H
#define TH_OBSERVE_RECORD_FLIGHT_H

#include "base/list.h"
#include "base/lookup.h"
#include "base/records.h"
#include "observe/record/chunks.h"

typedef struct th_flight {
    th_record *ring;
    uint64_t length, count, next;
    uint64_t dropped, dropped_steps;
    /* The forgotten records whose effect lasts, such as the allocation of a block still live. */
    th_list lasting;
    th_lookup lookup;
    th_records store;
    bool has_labels; /* among those, ever */
} th_flight;

/* The first two fail only for lack of host memory. */
bool th_flight_init(th_flight *flight, uint64_t length);
bool th_flight_add(th_flight *flight, const th_record *record, bool is_earlier);
/* Gives the starting state and then the latest records to `put`, until that returns false. */
bool th_flight_replay(const th_flight *flight, bool (*put)(const th_record *record));
void th_flight_destroy(th_flight *flight);

#endif
