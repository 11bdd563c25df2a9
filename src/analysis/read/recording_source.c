#include "analysis/read/recording_source.h"

#include <inttypes.h>
#include <tallyheap/events.h>

static th_recording_source *from_source(th_source *source) {
    return TH_CONTAINER(source, th_recording_source, source);
}

static void rewind_source(th_source *source) {
    th_recording_source *s = from_source(source);
    th_records_rewind(&s->records);
    th_key_map_release(&s->live);
    th_key_map_release(&s->pending);
    s->sizes.count = s->spare_blocks.count = 0;
    s->committed = s->pending_bytes = 0;
    s->has_stated_pending = true;
    s->must_repeat = false;
}

/* Zero beyond the table, in case the file has changed since it was opened. */
#define LOOK_UP(table, id) ((id) < (table).count ? (table).items[id] : 0)

static void contradiction(th_recording_source *s, const char *what) {
    if (s->measured)
        th_trace_warn(s->measured, "the trace contradicts itself, first at record %" PRIu64 ": %s",
                      s->records.record.number, what);
    s->measured = NULL;
}

_Static_assert((int)TH_KIND_WEIGHTS == TALLY_MEMORY_WEIGHTS &&
                   (int)TH_KIND_OTHER == TALLY_MEMORY_OTHER &&
                   (int)TH_PHASE_OPTIMIZER == TALLY_PHASE_OPTIMIZER,
               "kinds and phases pass from records to blocks unchanged");

/* A later release may have more kinds. */
static uint8_t kind_of(uint64_t field) {
    return field < TH_KIND_COUNT ? (uint8_t)field : TH_KIND_OTHER;
}

static void read_label(const th_recording_source *s, const uint64_t *label, th_trace_block *block) {
    block->kind = kind_of(label[TH_AT_KIND]);
    block->phase = label[TH_AT_PHASE] <= TH_PHASE_OPTIMIZER ? (uint8_t)label[TH_AT_PHASE] : 0;
    block->module = LOOK_UP(s->texts, label[TH_AT_MODULE]);
}

static bool relabel(th_recording_source *s, const uint64_t *fields, th_trace_event *event,
                    th_trace_block *block) {
    event->kind = TH_EVENT_KIND;
    event->block = th_key_map_get(&s->live, fields[TH_AT_ADDRESS]);
    block->kind = kind_of(fields[TH_LABEL_KIND]);
    block->module = LOOK_UP(s->texts, fields[TH_LABEL_MODULE]);
    const th_trace *trace = s->labels.trace;
    if (event->block == TH_NOWHERE && block->kind == TH_KIND_WEIGHTS && trace &&
        LOOK_UP(s->texts, fields[TH_LABEL_DEVICE]) == trace->device_name)
        th_labels_add_stray_weights(&s->labels, fields[TH_AT_ADDRESS], fields[TH_LABEL_SIZE]);
    return event->block != TH_NOWHERE;
}

static void add_keeper(th_recording_source *s, const uint64_t *fields) {
    size_t block = th_key_map_get(&s->live, fields[TH_AT_ADDRESS]);
    if (block != TH_NOWHERE)
        th_labels_add_keeper(&s->labels, block, LOOK_UP(s->texts, fields[TH_KEEPER_TEXT]));
}

static bool free_block(th_recording_source *s, uint64_t address, th_trace_event *event) {
    event->kind = TH_EVENT_FREE;
    event->block = th_key_map_take(&s->live, address);
    if (event->block != TH_NOWHERE)
        TH_APPEND(s->spare_blocks, event->block);
    return event->block != TH_NOWHERE;
}

static void allocate(th_recording_source *s, const uint64_t *fields, th_trace_event *event,
                     th_trace_block *block) {
    if (free_block(s, fields[TH_AT_ADDRESS], event)) {
        contradiction(s, "it allocates a live block; the older one is freed first");
        s->must_repeat = true;
        return;
    }
    *block = (th_trace_block){.size = fields[TH_ALLOC_SIZE],
                              .stream = fields[TH_ALLOC_STREAM],
                              .address = fields[TH_AT_ADDRESS],
                              .rounding = fields[TH_ALLOC_ROUNDING],
                              .stack = LOOK_UP(s->stacks, fields[TH_ALLOC_STACK]),
                              .tag = LOOK_UP(s->texts, fields[TH_ALLOC_TAG])};
    read_label(s, fields + TH_ALLOC_LABEL, block);
    if (fields[TH_ALLOC_PRIVATE_POOL])
        block->private_pool =
            th_number_private_pool(&s->private_pools, fields[TH_ALLOC_PRIVATE_POOL]);
    event->kind = fields[TH_ALLOC_FLAGS] & TH_RECORD_IS_EARLIER ? TH_EVENT_INHERIT : TH_EVENT_ALLOC;
    event->block =
        s->spare_blocks.count ? s->spare_blocks.items[--s->spare_blocks.count] : s->sizes.count;
    if (event->block == s->sizes.count)
        TH_APPEND(s->sizes, 0);
    s->sizes.items[event->block] = block->size + block->rounding;
    th_key_map_set(&s->live, block->address, event->block);
}

static void end_pending(th_recording_source *s, uint64_t address) {
    size_t size = th_key_map_take(&s->pending, address);
    if (size != TH_NOWHERE) {
        s->pending_bytes -= size;
        s->has_stated_pending = false;
    }
}

static bool free_as_recorded(th_recording_source *s, const uint64_t *fields,
                             th_trace_event *event) {
    uint64_t address = fields[TH_AT_ADDRESS];
    if (!free_block(s, address, event)) {
        contradiction(s, "it frees a block that is not live; such a free is skipped");
        return false;
    }
    if (fields[TH_FREE_FLAGS] & TH_RECORD_IS_PENDING) {
        end_pending(s, address);
        th_key_map_set(&s->pending, address, s->sizes.items[event->block]);
        s->pending_bytes += s->sizes.items[event->block];
        s->has_stated_pending = false;
    }
    return true;
}

/* False for a record that gives no event. */
static bool translate(th_recording_source *s, th_trace_event *event, th_trace_block *block) {
    const th_record *record = &s->records.record;
    const uint64_t *fields = record->fields;
    if (record->kind == TH_RECORD_STEP) {
        event->kind = TH_EVENT_STEP;
        return !s->has_own_steps || !(fields[0] & TH_RECORD_IS_AUTOMATIC);
    }
    if (record->kind == TH_RECORD_LABEL)
        return relabel(s, fields, event, block);
    if (record->kind == TH_RECORD_KEEPER) {
        add_keeper(s, fields);
        return false;
    }
    if (record->kind < TH_RECORD_FIRST_TIMED ||
        th_key_map_get(&s->pools, fields[TH_AT_POOL]) == TH_NOWHERE)
        return false;
    switch (record->kind) {
    case TH_RECORD_ALLOC:
        allocate(s, fields, event, block);
        return true;
    case TH_RECORD_FREE:
        return free_as_recorded(s, fields, event);
    case TH_RECORD_REUSABLE:
        end_pending(s, fields[TH_AT_ADDRESS]);
        return false;
    case TH_RECORD_TAG:
        event->kind = TH_EVENT_TAG;
        event->block = th_key_map_get(&s->live, fields[TH_AT_ADDRESS]);
        block->tag = LOOK_UP(s->texts, fields[TH_TAG_TEXT]);
        return event->block != TH_NOWHERE;
    case TH_RECORD_MAP:
    case TH_RECORD_UNMAP:
        event->kind = fields[TH_MAP_FLAGS] & TH_RECORD_IS_SEGMENT ? TH_EVENT_SEGMENT : TH_EVENT_MAP;
        if (record->kind == TH_RECORD_UNMAP)
            event->kind = TH_EVENT_UNMAP;
        *block = (th_trace_block){.size = fields[TH_MAP_SIZE], .address = fields[TH_AT_ADDRESS]};
        return true;
    case TH_RECORD_COMMIT:
    case TH_RECORD_RELEASE:
        s->committed = record->kind == TH_RECORD_COMMIT
                           ? th_min(s->committed + fields[TH_COMMIT_SIZE], TH_TRACE_MAX_BYTES)
                           : s->committed - th_min(s->committed, fields[TH_COMMIT_SIZE]);
        if (s->measured && fields[TH_COMMIT_FLAGS] & TH_RECORD_IS_EARLIER)
            s->measured->has_earlier_memory = true;
        event->kind = TH_EVENT_COMMITTED;
        block->size = s->committed;
        return !s->lacks_committed;
    case TH_RECORD_OOM:
        event->kind = TH_EVENT_OOM;
        *block = (th_trace_block){.size = th_min(fields[TH_OOM_REQUEST], TH_TRACE_MAX_BYTES),
                                  .stream = fields[TH_OOM_STREAM],
                                  .stack = LOOK_UP(s->stacks, fields[TH_OOM_STACK])};
        read_label(s, fields + TH_OOM_LABEL, block);
        return true;
    default:
        return false;
    }
}

static bool next_event(th_source *source, th_trace_event *event, th_trace_block *block) {
    th_recording_source *s = from_source(source);
    const th_record *record = &s->records.record;
    *block = (th_trace_block){0};
    while (s->has_stated_pending) {
        if (!s->must_repeat &&
            (record->number == s->record_count || !th_records_next(&s->records))) {
            s->measured = NULL;
            th_labels_finish(&s->labels);
            return false;
        }
        s->must_repeat = false;
        *event = (th_trace_event){.origin = record->number, .time_ns = record->time_ns};
        if (translate(s, event, block)) {
            th_labels_follow(&s->labels, event, block);
            return true;
        }
        *block = (th_trace_block){0};
    }
    s->has_stated_pending = true;
    *event = (th_trace_event){TH_EVENT_PENDING, 0, record->number, record->time_ns};
    block->size = s->pending_bytes;
    return true;
}

static void close_source(th_source *source) {
    th_recording_source *s = from_source(source);
    rewind_source(source);
    th_records_close(&s->records);
    th_labels_release(&s->labels);
    th_key_map_release(&s->private_pools);
    th_key_map_release(&s->pools);
    free(s->texts.items);
    free(s->stacks.items);
    free(s->sizes.items);
    free(s->spare_blocks.items);
    free(s);
}

th_recording_source *th_new_recording_source(th_records records) {
    th_recording_source *s = th_zeroed(1, sizeof *s);
    s->source = (th_source){rewind_source, next_event, close_source};
    s->records = records;
    TH_APPEND(s->texts, 0);
    TH_APPEND(s->stacks, 0);
    return s;
}
