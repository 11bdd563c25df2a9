#include "analysis/read/snapshot.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

enum { MAX_DEVICES = 1024, MAX_RECORD_KEYS = 256 };

typedef struct reader {
    th_snapshot *snapshot;
    th_message *error;
    /* A pickle can use one list many times over. Real blocks each take bytes of the file. */
    size_t blocks_left;
} reader;

/* A dict of the snapshot, and its path for messages: list[outer], then inner_prefix[inner]. */
typedef struct record {
    th_value fields;
    const char *list;
    size_t outer;
    const char *inner_prefix; /* NULL at the outer level */
    size_t inner;
} record;

static bool reject(reader *r, const record *at, const char *key, const char *cause) {
    char inner[48] = "";
    if (at->inner_prefix)
        (void)snprintf(inner, sizeof inner, "%s[%zu]", at->inner_prefix, at->inner);
    if (!key)
        return th_refuse(r->error, "%s[%zu]%s %s", at->list, at->outer, inner, cause);
    return th_refuse(r->error, "%s[%zu]%s: '%s' %s", at->list, at->outer, inner, key, cause);
}

static bool check_record(reader *r, const record *at) {
    if (at->fields.kind != TH_VALUE_DICT)
        return reject(r, at, NULL, "is not a dict");
    return at->fields.container->count / 2 <= MAX_RECORD_KEYS ||
           reject(r, at, NULL, "exceeds the limit of 256 keys");
}

typedef enum presence { OPTIONAL, REQUIRED } presence;

/* Addresses and streams are handles, which some writers store signed. An optional number that is
 * absent leaves *number as it is. */
static bool read_handle(reader *r, const record *at, const char *key, presence need,
                        uint64_t *number) {
    th_value value = th_value_get(at->fields, key);
    if (value.kind == TH_VALUE_NONE)
        return need == OPTIONAL || reject(r, at, key, "is missing");
    if (value.kind != TH_VALUE_NATURAL && value.kind != TH_VALUE_NEGATIVE)
        return reject(r, at, key, "is not a whole number of at most 64 bits");
    *number = value.number;
    return true;
}

static bool read_size(reader *r, const record *at, const char *key, presence need, uint64_t *size) {
    return read_handle(r, at, key, need, size) &&
           (*size <= TH_TRACE_MAX_BYTES || reject(r, at, key, "is not between 0 and 1 PiB"));
}

static bool read_text(reader *r, const record *at, const char *key, th_slice *text) {
    *text = th_value_text(th_value_get(at->fields, key));
    return text->size || reject(r, at, key, "is missing or is not text");
}

/* The old layout has the requested size in the first item of the block's own history. */
static bool read_requested_size(reader *r, const record *block, uint64_t *size) {
    th_value history = th_value_get(block->fields, "history");
    if (th_value_length(history)) {
        record latest = *block;
        latest.fields = history.container->items[0];
        if (!check_record(r, &latest) || !read_size(r, &latest, "real_size", OPTIONAL, size))
            return false;
    }
    return read_size(r, block, "requested_size", OPTIONAL, size);
}

/* `next` comes with the stream and the address that follows the previous block. */
static bool read_block(reader *r, const record *at, th_trace_block *next) {
    th_trace_block block = *next;
    th_slice state;
    if (!check_record(r, at) || !read_size(r, at, "size", REQUIRED, &block.size) ||
        !read_handle(r, at, "address", OPTIONAL, &block.address) ||
        !read_text(r, at, "state", &state))
        return false;
    next->address += block.size;
    if (th_slice_is(state, "inactive"))
        return true;
    if (!th_slice_starts(state, TH_SLICE("active")))
        return reject(r, at, "state", "is neither active nor inactive");
    if (!read_requested_size(r, at, &block.size))
        return false;
    TH_APPEND(r->snapshot->final_blocks, block);
    return true;
}

static bool read_segment(reader *r, const record *at) {
    uint64_t address = 0, size = 0, stream = 0;
    if (!read_handle(r, at, "address", REQUIRED, &address) ||
        !read_size(r, at, "total_size", REQUIRED, &size) ||
        !read_handle(r, at, "stream", OPTIONAL, &stream))
        return false;
    th_value blocks = th_value_get(at->fields, "blocks");
    if (blocks.kind != TH_VALUE_LIST)
        return reject(r, at, "blocks", "is missing or is not a list");
    if (th_value_length(blocks) > r->blocks_left)
        return reject(r, at, "blocks", "repeats more blocks than the file has bytes");
    r->blocks_left -= th_value_length(blocks);

    th_trace_block next = {.stream = stream, .address = address};
    for (size_t i = 0; i < th_value_length(blocks); i++) {
        record block = {blocks.container->items[i], at->list, at->outer, ".blocks", i};
        if (!read_block(r, &block, &next))
            return false;
    }
    th_snapshot *snapshot = r->snapshot;
    if (next.address - address != size && snapshot->uneven_segments++ == 0)
        snapshot->first_uneven_segment = address;
    snapshot->final_committed_bytes += size;
    return snapshot->final_committed_bytes <= TH_TRACE_MAX_BYTES ||
           reject(r, at, "total_size", "takes the device beyond the limit of 1 PiB");
}

static bool open_segment(reader *r, th_value segments, size_t position, record *segment,
                         uint64_t *device) {
    *segment = (record){segments.container->items[position], "segments", position, NULL, 0};
    *device = 0;
    return check_record(r, segment) && read_handle(r, segment, "device", OPTIONAL, device) &&
           (*device < MAX_DEVICES || reject(r, segment, "device", "is not between 0 and 1023"));
}

static bool read_segments(reader *r, th_value segments) {
    for (size_t i = 0; i < th_value_length(segments); i++) {
        record segment;
        uint64_t device;
        if (!open_segment(r, segments, i, &segment, &device) ||
            (device == r->snapshot->device && !read_segment(r, &segment)))
            return false;
    }
    return true;
}

static bool read_entry(reader *r, const record *at) {
    static const struct {
        const char *name;
        th_snapshot_action action;
    } actions[] = {
        {"alloc", TH_SNAPSHOT_ALLOC},           {"free_completed", TH_SNAPSHOT_FREE},
        {"segment_alloc", TH_SNAPSHOT_COMMIT},  {"segment_map", TH_SNAPSHOT_COMMIT},
        {"segment_free", TH_SNAPSHOT_DECOMMIT}, {"segment_unmap", TH_SNAPSHOT_DECOMMIT},
    };
    th_slice name;
    if (!check_record(r, at) || !read_text(r, at, "action", &name))
        return false;
    for (size_t i = 0; i < TH_COUNT(actions); i++) {
        if (!th_slice_is(name, actions[i].name))
            continue;
        th_snapshot_entry entry = {.action = actions[i].action, .position = at->inner};
        if (!read_handle(r, at, "addr", REQUIRED, &entry.block.address) ||
            !read_size(r, at, "size", REQUIRED, &entry.block.size) ||
            !read_handle(r, at, "stream", OPTIONAL, &entry.block.stream))
            return false;
        TH_APPEND(r->snapshot->history, entry);
        break;
    }
    return true;
}

static th_value history_of(th_value histories, uint64_t device) {
    return device < th_value_length(histories) ? histories.container->items[device]
                                               : (th_value){.kind = TH_VALUE_NONE};
}

static bool read_history(reader *r, th_value history) {
    for (size_t i = 0; i < th_value_length(history); i++) {
        record entry = {history.container->items[i], "device_traces", r->snapshot->device, "", i};
        if (!read_entry(r, &entry))
            return false;
    }
    return true;
}

static bool is_list_or_absent(th_value value) {
    return value.kind == TH_VALUE_LIST || value.kind == TH_VALUE_NONE;
}

/* The most events win, and among equals the most segments. */
static bool choose_device(reader *r, th_value segments, th_value histories, uint64_t wanted) {
    size_t segment_counts[MAX_DEVICES] = {0};
    for (size_t i = 0; i < th_value_length(segments); i++) {
        record segment;
        uint64_t device;
        if (!open_segment(r, segments, i, &segment, &device))
            return false;
        segment_counts[device]++;
    }
    if (th_value_length(histories) > MAX_DEVICES)
        return th_refuse(r->error, "'device_traces' exceeds the limit of %d devices", MAX_DEVICES);

    uint64_t busiest = 0;
    bool has_wanted = false;
    for (uint64_t device = 0; device < MAX_DEVICES; device++) {
        if (!is_list_or_absent(history_of(histories, device)))
            return th_refuse(r->error, "device_traces[%" PRIu64 "] is not a list", device);
        size_t events = th_value_length(history_of(histories, device));
        size_t most = th_value_length(history_of(histories, busiest));
        if (!events && !segment_counts[device])
            continue;
        r->snapshot->device_count++;
        has_wanted |= device == wanted;
        if (events > most || (events == most && segment_counts[device] > segment_counts[busiest]))
            busiest = device;
    }
    if (!r->snapshot->device_count)
        return th_refuse(r->error, "the snapshot is empty: it has no segments and no history");
    r->snapshot->device = has_wanted ? wanted : busiest;
    return has_wanted || wanted == TH_BUSIEST_DEVICE ||
           th_refuse(r->error,
                     "the snapshot has nothing on device %" PRIu64 "; its busiest is %" PRIu64,
                     wanted, busiest);
}

static bool is_segment_list(th_value root) {
    if (!th_value_length(root))
        return root.kind == TH_VALUE_LIST;
    return th_value_get(root.container->items[0], "total_size").kind != TH_VALUE_NONE;
}

bool th_read_snapshot(th_value root, size_t content_size, uint64_t device, th_snapshot *snapshot,
                      th_message *error) {
    *snapshot = (th_snapshot){0};
    th_value segments = is_segment_list(root) ? root : th_value_get(root, "segments");
    th_value histories = th_value_get(root, "device_traces");
    if (segments.kind == TH_VALUE_NONE && histories.kind == TH_VALUE_NONE)
        return th_refuse(error, "not a PyTorch memory snapshot: its data has neither 'segments' "
                                "nor 'device_traces'");
    if (!is_list_or_absent(segments) || !is_list_or_absent(histories))
        return th_refuse(error, "not a PyTorch memory snapshot: '%s' is not a list",
                         is_list_or_absent(segments) ? "device_traces" : "segments");
    snapshot->has_final_state = segments.kind == TH_VALUE_LIST;
    reader r = {snapshot, error, content_size};
    return choose_device(&r, segments, histories, device) && read_segments(&r, segments) &&
           read_history(&r, history_of(histories, snapshot->device));
}

void th_snapshot_release(th_snapshot *snapshot) {
    free(snapshot->history.items);
    free(snapshot->final_blocks.items);
}
