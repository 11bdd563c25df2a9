#include "analysis/read/recording_labels.h"

#include "base/size_text.h"

#include <stdlib.h>

/* Weights outside the pool are reported from this size on. Less is a few scalars, or a table that a
 * library made with its own allocator. */
#define FEWEST_OUTSIDE_BYTES (64 * TH_KIB)

static void restore_label(const th_labels *labels, const th_labelled_block *known,
                          th_trace_block *block) {
    size_t at = th_key_map_get(&labels->lasting_by_birth, known->birth);
    if (at != TH_NOWHERE) {
        block->kind = labels->lasting.items[at].kind;
        block->module = labels->lasting.items[at].module;
    }
}

static void keep_label(th_labels *labels, const th_labelled_block *known,
                       const th_trace_block *block) {
    if (block->kind == TH_KIND_GRADIENTS)
        return;
    th_key_map_set(&labels->lasting_by_birth, known->birth, labels->lasting.count);
    TH_APPEND(labels->lasting, ((th_lasting_label){block->module, block->kind}));
}

/* A program frees everything as it ends, so a block that is freed after the last step still counts
 * as kept by its keeper. One that was freed before a step's end does not. */
static void gather(th_labels *labels, const th_trace_event *event, const th_trace_block *block) {
    switch (event->kind) {
    case TH_EVENT_KIND:
        keep_label(labels, &labels->blocks.items[event->block], block);
        break;
    case TH_EVENT_FREE:
        if (labels->blocks.items[event->block].keeper.description)
            TH_APPEND(labels->kept, labels->blocks.items[event->block].keeper);
        labels->blocks.items[event->block].keeper.description = 0;
        break;
    case TH_EVENT_STEP:
        labels->kept.count = 0;
        break;
    case TH_EVENT_SEGMENT:
    case TH_EVENT_MAP:
        th_ranges_add(
            &labels->ranges,
            (th_range){.address = block->address, .size = block->size, .is_mapped = true});
        break;
    case TH_EVENT_UNMAP:
        th_ranges_remove(&labels->ranges, block->address, block->size);
        break;
    default:
        break;
    }
}

void th_labels_follow(th_labels *labels, const th_trace_event *event, th_trace_block *block) {
    bool is_born = event->kind == TH_EVENT_ALLOC || event->kind == TH_EVENT_INHERIT;
    if (is_born) {
        while (labels->blocks.count <= event->block)
            TH_APPEND(labels->blocks, (th_labelled_block){0});
        labels->blocks.items[event->block] = (th_labelled_block){
            event->origin, {.stack = block->stack, .bytes = block->size, .blocks = 1}};
    }
    if (labels->trace)
        gather(labels, event, block);
    else if (labels->lasting.count && (is_born || event->kind == TH_EVENT_KIND))
        restore_label(labels, &labels->blocks.items[event->block], block);
}

void th_labels_add_keeper(th_labels *labels, size_t block, uint32_t description) {
    if (labels->trace)
        labels->blocks.items[block].keeper.description = description;
}

void th_labels_add_stray_weights(th_labels *labels, uint64_t address, uint64_t size) {
    /* Weights within the pool's memory are part of a larger block, such as a guarded one. */
    if (!labels->trace || th_ranges_find(&labels->ranges, address) ||
        th_key_map_get(&labels->outside, address) != TH_NOWHERE)
        return;
    th_key_map_set(&labels->outside, address, 0);
    labels->outside_bytes += th_min(size, TH_TRACE_MAX_BYTES - labels->outside_bytes);
}

static void give_keepers(th_labels *labels) {
    th_trace *trace = labels->trace;
    for (size_t i = 0; i < labels->blocks.count; i++)
        if (labels->blocks.items[i].keeper.description)
            TH_APPEND(labels->kept, labels->blocks.items[i].keeper);
    th_key_map places = {0};
    for (size_t i = 0; i < labels->kept.count; i++) {
        th_keeper one = labels->kept.items[i];
        uint64_t key = (uint64_t)one.stack << 32 | one.description;
        size_t at = th_key_map_get(&places, key);
        if (at == TH_NOWHERE) {
            th_key_map_set(&places, key, trace->keepers.count);
            TH_APPEND(trace->keepers, one);
        } else {
            th_keeper *sum = &trace->keepers.items[at];
            sum->bytes = th_min(sum->bytes + one.bytes, TH_TRACE_MAX_BYTES);
            sum->blocks++;
        }
    }
    th_key_map_release(&places);
}

void th_labels_finish(th_labels *labels) {
    if (!labels->trace)
        return;
    give_keepers(labels);
    if (labels->outside_bytes >= FEWEST_OUTSIDE_BYTES) {
        th_trace_warn(labels->trace,
                      "%s of weights are in none of these figures: they were not allocated "
                      "through tallyheap, as when they are mapped from a file",
                      TH_SIZE(labels->outside_bytes));
        th_trace_add_limit(labels->trace, "All of this leaves out %s of weights.",
                           TH_SIZE(labels->outside_bytes));
    }
    labels->trace = NULL;
}

void th_labels_release(th_labels *labels) {
    th_key_map_release(&labels->lasting_by_birth);
    th_key_map_release(&labels->outside);
    free(labels->lasting.items);
    free(labels->blocks.items);
    free(labels->kept.items);
    free(labels->ranges.items);
}
