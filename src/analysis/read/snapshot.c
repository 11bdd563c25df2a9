#include "analysis/read/snapshot.h"

#include "analysis/read/snapshot_annotations.h"
#include "analysis/read/snapshot_stacks.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

enum { MAX_DEVICES = 1024, BLOCK_UNIT = 512 };

typedef struct reader {
    th_snapshot *snapshot;
    th_message *error;
    /* A pickle can use one list many times over. Real blocks each take bytes of the file. */
    size_t blocks_left;
    th_snapshot_stacks stacks;
    TH_ARRAY(th_range) segments;
    th_key_map private_pools;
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
    return at->fields.container->count <= TH_MAX_RECORD_KEYS ||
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

static uint32_t read_stack(reader *r, const record *at) {
    return th_read_snapshot_stack(&r->stacks, th_value_get(at->fields, "frames"));
}

/* PyTorch names a pool by a pair of numbers, of which (0, 0) is the common one. */
static uint16_t read_private_pool(reader *r, const record *at, const char *key) {
    th_value pair = th_value_get(at->fields, key);
    uint64_t name[2] = {0};
    for (size_t i = 0; i < th_min(th_value_length(pair), TH_COUNT(name)); i++)
        if (pair.container->items[i].kind == TH_VALUE_NATURAL)
            name[i] = pair.container->items[i].number;
    return th_number_private_pool(&r->private_pools, name[0] << 32 ^ name[1]);
}

/* The old layout has the requested size and the stack in the first item of the block's history. */
static bool read_request(reader *r, const record *at, th_trace_block *block) {
    uint64_t allocated = block->size;
    th_value history = th_value_get(at->fields, "history");
    record latest = *at;
    if (th_value_length(history))
        latest.fields = history.container->items[0];
    if (!check_record(r, &latest) || !read_size(r, &latest, "real_size", OPTIONAL, &block->size) ||
        !read_size(r, at, "requested_size", OPTIONAL, &block->size))
        return false;
    block->stack = read_stack(r, &latest);
    block->rounding = allocated - th_min(allocated, block->size);
    return true;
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
    if (!read_request(r, at, &block))
        return false;
    bool is_pending =
        th_slice_is(state, "active_pending_free") || th_slice_is(state, "active_awaiting_free");
    th_snapshot_entry entry = {.kind = is_pending ? TH_EVENT_RETIRE : TH_EVENT_ALLOC,
                               .block = block};
    TH_APPEND(r->snapshot->final_blocks, entry);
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

    th_trace_block next = {.stream = stream,
                           .address = address,
                           .private_pool = read_private_pool(r, at, "segment_pool_id")};
    for (size_t i = 0; i < th_value_length(blocks); i++) {
        record block = {blocks.container->items[i], at->list, at->outer, ".blocks", i};
        if (!read_block(r, &block, &next))
            return false;
    }
    th_snapshot *snapshot = r->snapshot;
    if (next.address - address != size && snapshot->uneven_segments++ == 0)
        snapshot->first_uneven_segment = address;
    th_range range = {address, size, stream,
                      th_value_get(at->fields, "is_expandable").kind == TH_VALUE_TRUE,
                      next.private_pool};
    TH_APPEND(r->segments, range);
    snapshot->final_committed_bytes += size;
    return snapshot->final_committed_bytes <= TH_TRACE_MAX_BYTES ||
           reject(r, at, "total_size", "takes the device beyond the limit of 1 PiB");
}

static bool open_segment(reader *r, th_value segments, size_t position, record *segment,
                         uint64_t *device) {
    bool is_pinned = r->snapshot->device == TH_PINNED_DEVICE;
    *segment = (record){segments.container->items[position],
                        is_pinned ? "host_segments" : "segments", position, NULL, 0};
    *device = is_pinned ? TH_PINNED_DEVICE : 0;
    if (is_pinned)
        return check_record(r, segment);
    return check_record(r, segment) && read_handle(r, segment, "device", OPTIONAL, device) &&
           (*device < MAX_DEVICES || reject(r, segment, "device", "is not between 0 and 1023"));
}

static int by_address(const void *a, const void *b) {
    return TH_COMPARE(((const th_range *)a)->address, ((const th_range *)b)->address);
}

static bool read_segments(reader *r, th_value segments) {
    for (size_t i = 0; i < th_value_length(segments); i++) {
        record segment;
        uint64_t device;
        if (!open_segment(r, segments, i, &segment, &device) ||
            (device == r->snapshot->device && !read_segment(r, &segment)))
            return false;
    }
    th_sort(r->segments.items, r->segments.count, sizeof(th_range), by_address);
    for (size_t i = 0; i < r->segments.count; i++)
        th_ranges_add(&r->snapshot->final_segments, r->segments.items[i]);
    return true;
}

static void note_oom(reader *r, const record *at, uint64_t request) {
    th_value device_free = th_value_get(at->fields, "device_free");
    r->snapshot->last_oom = th_bare_oom(request);
    if (device_free.kind == TH_VALUE_NATURAL && device_free.number <= TH_TRACE_MAX_BYTES)
        r->snapshot->last_oom.device_free_bytes = (int64_t)device_free.number;
}

/* A free that completes at once was never pending. */
static void append_entry(th_snapshot *snapshot, th_snapshot_entry entry) {
    if (entry.kind == TH_EVENT_FREE && snapshot->history.count) {
        const th_snapshot_entry *last = &snapshot->history.items[snapshot->history.count - 1];
        snapshot->history.count -=
            last->kind == TH_EVENT_RETIRE && last->block.address == entry.block.address;
    }
    TH_APPEND(snapshot->history, entry);
}

static void note_unknown_action(th_snapshot *snapshot, const record *at, th_slice name) {
    th_value size = th_value_get(at->fields, "size");
    if (size.kind != TH_VALUE_NATURAL || !size.number || th_slice_is(name, "snapshot") ||
        th_slice_is(name, "annotate"))
        return;
    if (snapshot->strange_entries++ == 0)
        snapshot->first_strange_action = th_excerpt_of(name);
}

static bool read_entry(reader *r, const record *at) {
    static const struct {
        const char *name;
        th_event_kind kind;
    } actions[] = {
        {"alloc", TH_EVENT_ALLOC},         {"free_requested", TH_EVENT_RETIRE},
        {"free_completed", TH_EVENT_FREE}, {"segment_alloc", TH_EVENT_SEGMENT},
        {"segment_map", TH_EVENT_MAP},     {"segment_free", TH_EVENT_UNMAP},
        {"segment_unmap", TH_EVENT_UNMAP}, {"oom", TH_EVENT_OOM},
    };
    th_slice name;
    if (!check_record(r, at) || !read_text(r, at, "action", &name))
        return false;
    size_t action = 0;
    while (action < TH_COUNT(actions) && !th_slice_is(name, actions[action].name))
        action++;
    if (action == TH_COUNT(actions)) {
        note_unknown_action(r->snapshot, at, name);
        return true;
    }
    th_snapshot_entry entry = {.kind = actions[action].kind,
                               .was_mapped = th_slice_is(name, "segment_unmap"),
                               .position = (uint32_t)at->inner,
                               .time_ns = th_snapshot_time_of(at->fields)};
    th_trace_block *block = &entry.block;
    bool is_oom = entry.kind == TH_EVENT_OOM;
    /* The size of a failed request has no limit here, since an absurd size may be why it failed. */
    if (!(is_oom ? read_handle : read_size)(r, at, "size", REQUIRED, &block->size) ||
        !read_handle(r, at, "addr", is_oom ? OPTIONAL : REQUIRED, &block->address) ||
        !read_handle(r, at, "stream", OPTIONAL, &block->stream))
        return false;
    block->size = th_min(block->size, TH_TRACE_MAX_BYTES);
    block->rounding = th_round_up(block->size, BLOCK_UNIT) - block->size;
    block->private_pool = read_private_pool(r, at, "pool_id");
    if (is_oom || entry.kind == TH_EVENT_ALLOC)
        block->stack = read_stack(r, at);
    if (is_oom)
        note_oom(r, at, block->size);
    append_entry(r->snapshot, entry);
    return true;
}

static th_value history_of(th_value histories, uint64_t device) {
    return device < th_value_length(histories) ? histories.container->items[device]
                                               : (th_value){.kind = TH_VALUE_NONE};
}

static bool read_history(reader *r, th_value history) {
    for (size_t i = 0; i < th_value_length(history); i++) {
        record entry = {history.container->items[i], "device_traces", r->snapshot->device, "", i};
        if (r->snapshot->device == TH_PINNED_DEVICE)
            entry = (record){entry.fields, "host_traces", i, NULL, i};
        if (!read_entry(r, &entry))
            return false;
    }
    return true;
}

static bool is_list_or_absent(th_value value) {
    return value.kind == TH_VALUE_LIST || value.kind == TH_VALUE_NONE;
}

typedef struct candidate {
    bool has_failed;
    size_t events, segments;
} candidate;

static bool has_failure(th_value history) {
    for (size_t i = th_value_length(history); i-- > 0;) {
        th_value entry = history.container->items[i];
        if (th_is_snapshot_record(entry) &&
            th_slice_is(th_value_text(th_value_get(entry, "action")), "oom"))
            return true;
    }
    return false;
}

static bool matters_more(candidate a, candidate b) {
    if (a.has_failed != b.has_failed)
        return a.has_failed;
    return a.events != b.events ? a.events > b.events : a.segments > b.segments;
}

static bool survey_devices(reader *r, th_value segments, th_value histories, candidate *devices) {
    for (size_t i = 0; i < th_value_length(segments); i++) {
        record segment;
        uint64_t device;
        if (!open_segment(r, segments, i, &segment, &device))
            return false;
        devices[device].segments++;
    }
    if (th_value_length(histories) > MAX_DEVICES)
        return th_refuse(r->error, "'device_traces' exceeds the limit of %d devices", MAX_DEVICES);
    size_t entries = 0;
    for (uint64_t device = 0; device < th_value_length(histories); device++) {
        th_value history = history_of(histories, device);
        if (!is_list_or_absent(history))
            return th_refuse(r->error, "device_traces[%" PRIu64 "] is not a list", device);
        devices[device].events = th_value_length(history);
        entries += th_value_length(history); /* a pickle can repeat one list for each device */
        devices[device].has_failed = entries <= r->blocks_left && has_failure(history);
    }
    return true;
}

static bool choose_device(reader *r, const candidate *devices, bool has_pinned, uint64_t wanted) {
    th_snapshot *snapshot = r->snapshot;
    uint64_t best = 0;
    bool has_wanted = has_pinned && wanted == TH_PINNED_DEVICE;
    for (uint64_t device = 0; device < MAX_DEVICES; device++) {
        if (!devices[device].events && !devices[device].segments)
            continue;
        snapshot->device_count++;
        has_wanted |= device == wanted;
        if (matters_more(devices[device], devices[best]))
            best = device;
    }
    if (!snapshot->device_count && !has_pinned)
        return th_refuse(r->error, "the snapshot is empty: it has no segments and no history");
    snapshot->device = has_wanted ? wanted : snapshot->device_count ? best : TH_PINNED_DEVICE;
    snapshot->device_count += has_pinned;
    for (uint64_t device = 0; device < MAX_DEVICES; device++)
        if (devices[device].has_failed && device != snapshot->device)
            TH_APPEND(snapshot->other_failed_devices, device);
    if (has_wanted || wanted == TH_BUSIEST_DEVICE)
        return true;
    if (wanted == TH_PINNED_DEVICE)
        return th_refuse(
            r->error,
            "the snapshot has no pinned memory; record it with record_pinned_host_memory=True");
    if (snapshot->device == TH_PINNED_DEVICE)
        return th_refuse(r->error, "the snapshot has only pinned memory");
    return th_refuse(r->error,
                     "the snapshot has nothing on device %" PRIu64 "; its busiest is %" PRIu64,
                     wanted, best);
}

static bool read_device(reader r, th_value segments, th_value history, th_value annotations) {
    r.stacks.names = &r.snapshot->names;
    r.snapshot->has_final_state = segments.kind == TH_VALUE_LIST;
    bool done = read_segments(&r, segments) && read_history(&r, history);
    th_read_snapshot_annotations(annotations, r.snapshot);
    th_snapshot_stacks_release(&r.stacks);
    th_key_map_release(&r.private_pools);
    free(r.segments.items);
    return done;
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
    th_value_kind expandable =
        th_value_get(th_value_get(root, "allocator_settings"), "expandable_segments").kind;
    snapshot->denies_expandable = expandable != TH_VALUE_NONE && expandable != TH_VALUE_TRUE;
    th_value annotations = th_value_get(root, "external_annotations");
    th_value host_segments = th_value_get(root, "host_segments"),
             host_history = th_value_get(root, "host_traces");
    bool has_pinned = th_value_length(host_segments) || th_value_length(host_history);
    reader r = {.snapshot = snapshot, .error = error, .blocks_left = content_size};
    candidate devices[MAX_DEVICES] = {0};
    if (!survey_devices(&r, segments, histories, devices) ||
        !choose_device(&r, devices, has_pinned, device))
        return false;
    if (snapshot->device != TH_PINNED_DEVICE) {
        bool done = read_device(r, segments, history_of(histories, snapshot->device), annotations);
        if (!done || !has_pinned)
            return done;
        r.snapshot = snapshot->pinned = th_zeroed(1, sizeof *snapshot);
        r.snapshot->device = TH_PINNED_DEVICE;
    }
    return read_device(r, host_segments, host_history, annotations);
}

static void release_device(th_snapshot *snapshot) {
    free(snapshot->other_failed_devices.items);
    free(snapshot->history.items);
    free(snapshot->final_blocks.items);
    free(snapshot->final_segments.items);
    free(snapshot->step_ends_ns.items);
    th_names_release(&snapshot->names);
}

void th_snapshot_release(th_snapshot *snapshot) {
    if (snapshot->pinned)
        release_device(snapshot->pinned);
    free(snapshot->pinned);
    release_device(snapshot);
}
