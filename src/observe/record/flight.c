#include "observe/record/flight.h"

#include <stdlib.h>
#include <string.h>

typedef struct lasting {
    th_entry entry;
    th_link link;
    th_record record;
} lasting;

bool th_flight_init(th_flight *flight, uint64_t length) {
    *flight = (th_flight){.ring = calloc(length, sizeof *flight->ring), .length = length};
    return flight->ring != NULL && th_lookup_init(&flight->lookup) == TALLY_OK;
}

void th_flight_destroy(th_flight *flight) {
    free(flight->ring);
    th_lookup_destroy(&flight->lookup);
    th_records_destroy(&flight->store);
    *flight = (th_flight){0};
}

static uint64_t address_of(const th_record *record, uint32_t kind) {
    return kind == TH_RECORD_OPEN || kind == TH_RECORD_COMMIT ? 0
                                                              : record->fields[TH_FIELD_ADDRESS];
}

static uint64_t key_of(const th_record *record, uint32_t kind) {
    const uint64_t pool = kind != TH_RECORD_LABEL ? record->fields[TH_FIELD_POOL] : 0;
    return address_of(record, kind) ^ th_scatter(pool << 8 | kind);
}

/* The slot of the lasting record of `kind` that concerns the same thing as `record`. */
static th_entry **slot_of(const th_flight *flight, const th_record *record, uint32_t kind) {
    return th_lookup_slot(&flight->lookup, key_of(record, kind));
}

static void end(th_flight *flight, const th_record *record, uint32_t kind) {
    th_entry **slot = slot_of(flight, record, kind);
    lasting *ended = (lasting *)*slot;
    if (ended != NULL) {
        th_lookup_remove(&flight->lookup, slot);
        th_list_remove(&flight->lasting, &ended->link);
        th_records_give(&flight->store, ended);
    }
}

/* Most records have far fewer fields than they have room for. */
TH_INLINE void copy(th_record *to, const th_record *from) {
    memcpy(to, from, offsetof(th_record, fields) + from->count * sizeof *from->fields);
}

static bool begin(th_flight *flight, const th_record *record) {
    if ((flight->lookup.room == 0 && th_lookup_reserve(&flight->lookup) != TALLY_OK) ||
        (!th_records_has_spare(&flight->store) &&
         th_records_reserve(&flight->store, sizeof(lasting), 1) != TALLY_OK))
        return false;
    lasting *begun = th_records_take(&flight->store);
    begun->entry.key = key_of(record, record->kind);
    copy(&begun->record, record);
    th_lookup_insert(&flight->lookup, &begun->entry);
    th_list_append(&flight->lasting, &begun->link);
    return true;
}

static bool change_committed(th_flight *flight, const th_record *record) {
    lasting *total = (lasting *)*slot_of(flight, record, TH_RECORD_COMMIT);
    if (total == NULL)
        return begin(flight, record);
    const uint64_t size = record->fields[TH_FIELD_COMMIT_SIZE];
    total->record.fields[TH_FIELD_COMMIT_SIZE] += record->kind == TH_RECORD_COMMIT ? size : -size;
    if (total->record.fields[TH_FIELD_COMMIT_SIZE] == 0)
        end(flight, record, TH_RECORD_COMMIT);
    return true;
}

static void retag(th_flight *flight, const th_record *record) {
    lasting *block = (lasting *)*slot_of(flight, record, TH_RECORD_ALLOC);
    if (block != NULL)
        block->record.fields[TH_FIELD_ALLOC_TAG] = record->fields[TH_FIELD_NEW_TAG];
}

/* Folds a record into the starting state. */
static bool absorb(th_flight *flight, const th_record *record) {
    switch (record->kind) {
    case TH_RECORD_OPEN:
    case TH_RECORD_RESERVE:
    case TH_RECORD_MAP:
    case TH_RECORD_ALLOC:
        return begin(flight, record);
    case TH_RECORD_COMMIT:
    case TH_RECORD_RELEASE:
        return change_committed(flight, record);
    case TH_RECORD_LABEL:
        flight->has_labels = true;
        end(flight, record, TH_RECORD_LABEL);
        return begin(flight, record);
    case TH_RECORD_FREE:
        if (flight->has_labels)
            end(flight, record, TH_RECORD_LABEL);
        if ((record->fields[TH_FIELD_FREE_FLAGS] & TH_RECORD_IS_PENDING) != 0)
            return begin(flight, record);
        end(flight, record, TH_RECORD_ALLOC);
        break;
    case TH_RECORD_REUSABLE:
        end(flight, record, TH_RECORD_ALLOC);
        end(flight, record, TH_RECORD_FREE);
        break;
    case TH_RECORD_CLOSE:
        end(flight, record, TH_RECORD_OPEN);
        break;
    case TH_RECORD_UNRESERVE:
        end(flight, record, TH_RECORD_RESERVE);
        break;
    case TH_RECORD_UNMAP:
        end(flight, record, TH_RECORD_MAP);
        break;
    case TH_RECORD_TAG:
        retag(flight, record);
        break;
    default:
        flight->dropped_steps += record->kind == TH_RECORD_STEP;
    }
    return true;
}

bool th_flight_add(th_flight *flight, const th_record *record, bool is_earlier) {
    if (is_earlier)
        return absorb(flight, record);
    th_record *slot = &flight->ring[flight->next];
    if (flight->count < flight->length)
        flight->count++;
    else if (absorb(flight, slot))
        flight->dropped++;
    else
        return false;
    copy(slot, record);
    flight->next = flight->next + 1 < flight->length ? flight->next + 1 : 0;
    return true;
}

bool th_flight_replay(const th_flight *flight, bool (*put)(const th_record *record)) {
    const uint64_t oldest = flight->count < flight->length ? 0 : flight->next;
    const uint64_t start = flight->ring[oldest].time;
    const th_record dropped = {
        start, TH_RECORD_DROPPED, 2, {flight->dropped, flight->dropped_steps}};
    bool is_done = flight->dropped == 0 || put(&dropped);
    TH_LIST_EACH(lasting, state, &flight->lasting) {
        th_record record;
        copy(&record, &state->record);
        record.time = start;
        if (record.kind != TH_RECORD_OPEN && record.kind != TH_RECORD_LABEL) {
            const bool is_alloc = record.kind == TH_RECORD_ALLOC;
            record.fields[is_alloc ? TH_FIELD_ALLOC_FLAGS : record.count - 1] |=
                TH_RECORD_IS_EARLIER;
        }
        is_done = is_done && put(&record);
    }
    for (uint64_t i = 0; i < flight->count && is_done; i++)
        is_done = put(&flight->ring[(oldest + i) % flight->length]);
    return is_done;
}
