#include "analysis/read/recording.h"

#include "analysis/read/recording_source.h"
#include "analysis/read/symbols.h"
#include "analysis/support/progress.h"

#include <inttypes.h>
#include <stdio.h>

enum { RECORDS_PER_PROGRESS = 1 << 16 };
enum { PROCESS_ID, PROCESS_PARENT, PROCESS_START, PROCESS_RANK };

typedef struct device {
    uint32_t name;
    uint64_t index, events;
    bool has_failed, is_host, is_pinned, lacks_committed;
    uint32_t observed; /* a text: the allocator of its latest block, unless that is tallyheap */
    th_pinned_memory pinned;
    tally_oom last_oom;
} device;

typedef struct survey {
    th_recording_source *source;
    th_trace *trace;
    th_message *error;
    TH_ARRAY(device) devices;
    TH_ARRAY(uint64_t) pools;
    th_key_map device_by_pool, device_by_name;
    th_key_map observed_by_pool, uncommitted_pools; /* of observed allocators alone */
    th_symbols symbols;
    th_key_map native_frames; /* by file and offset */
    th_key_map pinned_sizes;  /* by address */
    uint64_t dropped_events;
    bool has_end;
} survey;

static bool damaged(const survey *s, const char *cause) {
    return th_refuse(s->error, "the trace is damaged at record %" PRIu64 ": %s",
                     s->source->records.record.number, cause);
}

static bool check_names(const survey *s, uint64_t text, uint64_t stack) {
    return (text < s->source->texts.count && stack < s->source->stacks.count) ||
           damaged(s, "it uses a string or a stack that is not defined");
}

static bool check_size(const survey *s, uint64_t size) {
    return size <= TH_TRACE_MAX_BYTES || damaged(s, "a size exceeds the limit of 1 PiB");
}

static bool define_text(survey *s, const th_record *record) {
    if (record->fields[0] != s->source->texts.count)
        return damaged(s, "strings are numbered out of order");
    uint32_t text = th_names_add_text(&s->trace->names, record->text);
    TH_APPEND(s->source->texts, text);
    return true;
}

/* Where no line is known, the offset joins the name, so that call sites stay apart. */
static uint32_t add_native_frame(survey *s, th_trace_frame frame, uint64_t offset) {
    th_trace_names *names = &s->trace->names;
    uint64_t key = (uint64_t)frame.file << 40 ^ offset;
    size_t number = th_key_map_get(&s->native_frames, key);
    if (number != TH_NOWHERE)
        return (uint32_t)number;
    th_symbolize(&s->symbols, names, offset, &frame);
    if (!frame.line) {
        const char *function = th_names_text(names, frame.function);
        th_message name =
            th_message_of("%.400s%s0x%" PRIx64, function, *function ? " at " : "", offset);
        frame.function = th_names_add_text(names, th_slice_of(name.text));
    }
    th_key_map_set(&s->native_frames, key, number = th_names_add_frame(names, frame));
    return (uint32_t)number;
}

static bool define_stack(survey *s, const uint64_t *fields) {
    enum { ID, CALLER, PATH, FUNCTION, LINE, OFFSET };
    th_recording_source *source = s->source;
    th_trace_names *names = &s->trace->names;
    if (fields[ID] != source->stacks.count)
        return damaged(s, "stacks are numbered out of order");
    if (!check_names(s, th_max(fields[PATH], fields[FUNCTION]), fields[CALLER]))
        return false;
    th_trace_frame frame = {source->texts.items[fields[PATH]],
                            source->texts.items[fields[FUNCTION]],
                            (uint32_t)th_min(fields[LINE], INT32_MAX)};
    uint32_t number = !frame.line && fields[OFFSET] ? add_native_frame(s, frame, fields[OFFSET])
                                                    : th_names_add_frame(names, frame);
    uint32_t stack = th_names_add_call(names, source->stacks.items[fields[CALLER]], number);
    TH_APPEND(source->stacks, stack);
    return true;
}

static bool open_pool(survey *s, const uint64_t *fields) {
    enum { POOL, NAME, KIND, INDEX, OBSERVED };
    if (!check_names(s, th_max(fields[NAME], fields[OBSERVED]), 0))
        return false;
    if (fields[OBSERVED]) {
        th_key_map_set(&s->observed_by_pool, fields[POOL],
                       s->source->texts.items[fields[OBSERVED]]);
        th_key_map_set(&s->uncommitted_pools, fields[POOL], 0);
    }
    uint32_t name = s->source->texts.items[fields[NAME]];
    if (th_key_map_get(&s->device_by_name, name) == TH_NOWHERE) {
        th_key_map_set(&s->device_by_name, name, s->devices.count);
        bool is_pinned =
            fields[KIND] >= TALLY_KIND_CUDA_PINNED && fields[KIND] <= TALLY_KIND_HIP_PINNED;
        TH_APPEND(s->devices, ((device){.name = name,
                                        .index = fields[INDEX] & UINT32_MAX,
                                        .is_host = is_pinned || fields[KIND] == TALLY_KIND_CPU,
                                        .is_pinned = is_pinned,
                                        .pinned.device_name = name}));
    }
    th_key_map_set(&s->device_by_pool, fields[POOL], th_key_map_get(&s->device_by_name, name));
    TH_APPEND(s->pools, fields[POOL]);
    return true;
}

static tally_oom read_oom(const uint64_t *fields) {
    tally_oom oom = th_bare_oom(th_min(fields[TH_OOM_REQUEST], TH_TRACE_MAX_BYTES));
    int64_t *const exact[] = {&oom.allocated_bytes, &oom.pending_bytes, &oom.cached_bytes,
                              &oom.committed_bytes, &oom.largest_free_bytes};
    int64_t *const optional[] = {&oom.limit_bytes, &oom.device_free_bytes, &oom.device_total_bytes};
    oom.verdict =
        fields[TH_OOM_VERDICT] <= TALLY_OOM_NO_ADDRESSES ? (int64_t)fields[TH_OOM_VERDICT] : 0;
    fields += TH_OOM_REQUEST + 1;
    for (size_t i = 0; i < TH_COUNT(exact); i++, fields++)
        if (*fields <= TH_TRACE_MAX_BYTES)
            *exact[i] = (int64_t)*fields;
    for (size_t i = 0; i < TH_COUNT(optional); i++, fields++)
        if (*fields - 1 <= TH_TRACE_MAX_BYTES)
            *optional[i] = (int64_t)*fields - 1;
    return oom;
}

static void count_pinned(survey *s, th_pinned_memory *pinned, const th_record *record) {
    const uint64_t *fields = record->fields;
    if (record->kind != TH_RECORD_ALLOC && record->kind != TH_RECORD_FREE)
        return;
    size_t freed = th_key_map_take(&s->pinned_sizes, fields[TH_AT_ADDRESS]);
    pinned->end_bytes -= freed == TH_NOWHERE ? 0 : th_min(freed, pinned->end_bytes);
    if (record->kind == TH_RECORD_FREE)
        return;
    uint64_t size = th_min(fields[TH_ALLOC_SIZE], TH_TRACE_MAX_BYTES - pinned->end_bytes);
    th_key_map_set(&s->pinned_sizes, fields[TH_AT_ADDRESS], size);
    pinned->end_bytes += size;
    pinned->peak_bytes = th_max(pinned->peak_bytes, pinned->end_bytes);
    if (fields[TH_ALLOC_FLAGS] & TH_RECORD_IS_EARLIER)
        pinned->start_bytes = pinned->end_bytes;
}

/* An allocator such as malloc does not say what it holds from the system. */
static void note_observed(survey *s, device *own, const th_record *record) {
    uint64_t pool = record->fields[TH_AT_POOL];
    if (record->kind == TH_RECORD_COMMIT)
        th_key_map_take(&s->uncommitted_pools, pool);
    if (record->kind == TH_RECORD_OOM || (record->kind == TH_RECORD_ALLOC && !own->has_failed)) {
        size_t name = th_key_map_get(&s->observed_by_pool, pool);
        own->observed = name == TH_NOWHERE ? 0 : (uint32_t)name;
    }
    if (record->kind == TH_RECORD_ALLOC)
        own->lacks_committed |= th_key_map_get(&s->uncommitted_pools, pool) != TH_NOWHERE;
}

static bool count_event(survey *s, const th_record *record) {
    const uint64_t *fields = record->fields;
    size_t number = th_key_map_get(&s->device_by_pool, fields[TH_AT_POOL]);
    if (number >= s->devices.count)
        return damaged(s, "it uses a pool that was never opened");
    device *own = &s->devices.items[number];
    own->events++;
    if (own->is_pinned)
        count_pinned(s, &own->pinned, record);
    if (s->observed_by_pool.count)
        note_observed(s, own, record);
    switch (record->kind) {
    case TH_RECORD_ALLOC:
        return check_names(s, fields[TH_ALLOC_TAG], fields[TH_ALLOC_STACK]) &&
               check_names(s, fields[TH_ALLOC_LABEL + TH_AT_MODULE], 0) &&
               check_size(s, fields[TH_ALLOC_SIZE]) && check_size(s, fields[TH_ALLOC_ROUNDING]);
    case TH_RECORD_TAG:
        return check_names(s, fields[TH_TAG_TEXT], 0);
    case TH_RECORD_MAP:
    case TH_RECORD_UNMAP:
        return check_size(s, fields[TH_MAP_SIZE]);
    case TH_RECORD_COMMIT:
    case TH_RECORD_RELEASE:
        return check_size(s, fields[TH_COMMIT_SIZE]);
    case TH_RECORD_OOM:
        own->has_failed = true;
        own->last_oom = read_oom(fields);
        return check_names(s, fields[TH_OOM_LABEL + TH_AT_MODULE], fields[TH_OOM_STACK]);
    default:
        return true;
    }
}

static bool survey_record(survey *s, const th_record *record) {
    switch (record->kind) {
    case TH_RECORD_PROCESS:
        s->trace->process.id = record->fields[PROCESS_ID];
        s->trace->process.parent_id = record->fields[PROCESS_PARENT];
        s->symbols.recorded_at_ns = record->fields[PROCESS_START];
        s->trace->rank_plus_one = record->fields[PROCESS_RANK] & UINT32_MAX;
        return true;
    case TH_RECORD_STRING:
        return define_text(s, record);
    case TH_RECORD_STACK:
        return define_stack(s, record->fields);
    case TH_RECORD_OPEN:
        return open_pool(s, record->fields);
    case TH_RECORD_STEP:
        s->source->has_own_steps |= !(record->fields[0] & TH_RECORD_IS_AUTOMATIC);
        return true;
    case TH_RECORD_DROPPED:
        s->dropped_events = record->fields[0];
        return true;
    case TH_RECORD_END:
        s->has_end = true;
        return true;
    case TH_RECORD_LABEL:
        return check_names(s,
                           th_max(record->fields[TH_LABEL_DEVICE], record->fields[TH_LABEL_MODULE]),
                           0) &&
               check_size(s, record->fields[TH_LABEL_SIZE]);
    case TH_RECORD_KEEPER:
        return check_names(s, record->fields[TH_KEEPER_TEXT], 0);
    case TH_RECORD_CLOSE:
        return true;
    default:
        return record->kind < TH_RECORD_FIRST_TIMED || record->kind > TH_RECORD_END ||
               count_event(s, record);
    }
}

static bool survey_records(survey *s) {
    th_records *records = &s->source->records;
    bool is_sound = true;
    while (is_sound && th_records_next(records)) {
        is_sound = survey_record(s, &records->record);
        if (records->record.number % RECORDS_PER_PROGRESS == 0)
            th_progress_show("Reading", records->next_offset, records->size);
    }
    th_progress_clear();
    s->source->record_count = records->record.number;
    if (!is_sound || records->end == TH_RECORDS_MALFORMED)
        return is_sound && damaged(s, "its fields do not fit its size");
    if (records->end == TH_RECORDS_BAD_CHECKSUM)
        th_trace_warn(s->trace,
                      "the trace is damaged at byte %" PRIu64 "; what follows is left out",
                      records->chunk_offset);
    else if (!s->has_end)
        th_trace_warn(s->trace, "the trace is cut off: its process was killed or is still running, "
                                "or the disk filled up; it is read up to its last whole chunk");
    if (s->dropped_events)
        th_trace_warn(s->trace,
                      "the flight recorder dropped the first %" PRIu64 " events; peaks and "
                      "steps are those of the rest",
                      s->dropped_events);
    return true;
}

static bool is_wanted(const survey *s, const device *candidate, const char *wanted) {
    return !wanted || strcmp(wanted, th_names_text(&s->trace->names, candidate->name)) == 0 ||
           strcmp(wanted, th_message_of("%" PRIu64, candidate->index).text) == 0;
}

/* A loader's arrays can outnumber the tensors of the accelerator that the job is about. */
static bool matters_more(const device *a, const device *b) {
    if (a->has_failed != b->has_failed)
        return a->has_failed;
    return a->is_host != b->is_host ? b->is_host : a->events > b->events;
}

static void note_other_devices(survey *s, const device *chosen, bool was_asked_for) {
    for (const device *other = s->devices.items; other < s->devices.items + s->devices.count;
         other++) {
        if (other == chosen)
            continue;
        th_slice name = th_slice_of(th_names_text(&s->trace->names, other->name));
        if (other->has_failed)
            th_trace_warn(s->trace, "%s ran out of memory; --device shows it", TH_EXCERPT(name));
        else if (!was_asked_for && !chosen->has_failed && other->events > chosen->events)
            th_trace_warn(s->trace, "%s has more events, and is left out; --device shows it",
                          TH_EXCERPT(name));
        if (other->pinned.peak_bytes > s->trace->pinned.peak_bytes)
            s->trace->pinned = other->pinned;
    }
}

static bool choose_device(survey *s, const char *wanted) {
    const device *best = NULL;
    th_message listed = {""};
    for (size_t i = 0; i < s->devices.count; i++) {
        const device *candidate = &s->devices.items[i];
        if (!candidate->events)
            continue;
        th_slice name = th_slice_of(th_names_text(&s->trace->names, candidate->name));
        listed = th_message_of("%s%s%s", listed.text, s->trace->device_count++ ? ", " : "",
                               TH_EXCERPT(name));
        if (is_wanted(s, candidate, wanted) && (!best || matters_more(candidate, best)))
            best = candidate;
    }
    s->trace->process.is_idle =
        !s->trace->device_count && s->source->records.end != TH_RECORDS_BAD_CHECKSUM;
    if (!s->trace->device_count && s->has_end)
        return th_refuse(s->error,
                         "the trace is empty: the program allocated nothing through tallyheap");
    if (!s->trace->device_count)
        return th_refuse(s->error, "the trace is %s before its first event",
                         s->source->records.end == TH_RECORDS_BAD_CHECKSUM ? "damaged" : "cut off");
    if (!best)
        return th_refuse(s->error, "the trace has nothing on device %s; it has %s", wanted,
                         listed.text);
    note_other_devices(s, best, wanted != NULL);
    s->trace->device = best->index;
    s->trace->device_name = best->name;
    s->trace->last_oom = best->last_oom;
    s->trace->is_observed = best->observed || best->lacks_committed;
    s->source->lacks_committed = best->lacks_committed;
    s->trace->has_other_allocator =
        best->lacks_committed ||
        (best->observed && strcmp(th_names_text(&s->trace->names, best->observed), "pytorch") != 0);
    for (size_t i = 0; i < s->pools.count; i++)
        if (th_key_map_get(&s->device_by_pool, s->pools.items[i]) ==
            (size_t)(best - s->devices.items))
            th_key_map_set(&s->source->pools, s->pools.items[i], 0);
    return true;
}

bool th_read_recording(th_records records, const char *wanted, th_trace *trace, th_message *error) {
    survey s = {.source = th_new_recording_source(records), .trace = trace, .error = error};
    trace->format = TH_FORMAT_TALLYHEAP;
    trace->source = &s.source->source;
    s.source->measured = s.source->labels.trace = trace;
    bool done = th_records_open(&s.source->records, error) && survey_records(&s) &&
                choose_device(&s, wanted);
    free(s.devices.items);
    free(s.pools.items);
    th_symbols_release(&s.symbols);
    th_key_map_release(&s.native_frames);
    th_key_map_release(&s.pinned_sizes);
    th_key_map_release(&s.device_by_pool);
    th_key_map_release(&s.device_by_name);
    th_key_map_release(&s.observed_by_pool);
    th_key_map_release(&s.uncommitted_pools);
    return done;
}
