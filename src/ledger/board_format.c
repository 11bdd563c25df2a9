#include "ledger/board_format.h"

#include "base/allocator.h"

#include <string.h>

static uint64_t mix(uint64_t state, uint64_t word) {
    state = (state ^ word) * UINT64_C(0x9e3779b97f4a7c15);
    return state ^ (state >> 29);
}

static uint64_t checksum_of(uint64_t sequence, const void *record, size_t size) {
    uint64_t state = mix(mix(1, sequence), size);
    for (size_t at = 0; at + sizeof(uint64_t) <= size; at += sizeof(uint64_t)) {
        uint64_t word = 0;
        memcpy(&word, (const char *)record + at, sizeof word);
        state = mix(state, word);
    }
    return state;
}

void th_slot_write(th_slot *slot, const void *record, size_t size) {
    const uint64_t sequence = th_max(slot->copies[0].sequence, slot->copies[1].sequence) + 1;
    th_copy *older = &slot->copies[sequence % 2];
    memcpy(&older->record, record, size);
    older->size = size;
    older->sequence = sequence;
    older->checksum = checksum_of(sequence, record, size);
}

th_board_record *th_slot_newest(th_slot *slot) {
    const size_t newer = slot->copies[1].sequence > slot->copies[0].sequence;
    for (size_t age = 0; age < 2; age++) {
        th_copy *copy = &slot->copies[newer ^ age];
        if (copy->size <= sizeof copy->record &&
            copy->checksum == checksum_of(copy->sequence, &copy->record, copy->size)) {
            memset((char *)&copy->record + copy->size, 0, sizeof copy->record - copy->size);
            return &copy->record;
        }
    }
    return NULL;
}

bool th_device_record_check(th_device_record *record) {
    if (record->term_count > TALLY_MAX_TERMS || record->peak_committed < 0 ||
        record->peak_footprint < 0)
        return false;
    record->device[sizeof record->device - 1] = '\0';
    record->identity[sizeof record->identity - 1] = '\0';
    for (size_t i = 0; i < record->term_count; i++) {
        tally_term *term = &record->terms[i];
        term->name[sizeof term->name - 1] = '\0';
        if ((uint64_t)term->kind >= TH_TERM_KIND_COUNT || (uint64_t)term->bytes > TH_MAX_SIZE)
            return false;
    }
    return true;
}

#define LIVE_MARK UINT64_C(0x316576696c) /* "live1", in place of a count of terms */

void th_slot_mark_live(th_slot *slot) {
    if (slot->copies[1].sequence == 0) {
        const th_device_record mark = {.term_count = LIVE_MARK};
        th_slot_write(slot, &mark, offsetof(th_device_record, terms));
    }
}

bool th_board_record_marks_live(const th_board_record *record) {
    return record->device.term_count == LIVE_MARK;
}

int64_t th_live_table_read(const th_live_table *table) {
    uint64_t sum = 0;
    for (size_t i = 0; i < TH_LIVE_CELLS; i++) {
        if (table->cells[i].bytes > TH_MAX_SIZE)
            return TALLY_UNSET;
        sum += table->cells[i].bytes;
    }
    return table->is_whole == 1 ? (int64_t)sum : TALLY_UNSET;
}

th_sums th_device_record_sums(const th_device_record *record) {
    th_sums sums = {0};
    for (size_t i = 0; i < record->term_count; i++) {
        const tally_term *term = &record->terms[i];
        *(term->kind == TALLY_TERM_EXTERNAL ? &sums.external : &sums.committed) += term->bytes;
    }
    return sums;
}

void th_device_record_read(const th_device_record *record, tally_totals *totals) {
    const th_sums sums = th_device_record_sums(record);
    *totals = (tally_totals){.struct_size = sizeof *totals,
                             .committed_bytes = sums.committed,
                             .external_bytes = sums.external,
                             .footprint_bytes = sums.committed + sums.external,
                             .peak_committed_bytes = record->peak_committed,
                             .peak_footprint_bytes = record->peak_footprint,
                             .process_count = record->is_open != 0,
                             .term_count = (int64_t)record->term_count,
                             .live_bytes = TALLY_UNSET};
    memcpy(totals->device, record->device, sizeof totals->device);
    memcpy(totals->identity, record->identity, sizeof totals->identity);
    memcpy(totals->terms, record->terms, record->term_count * sizeof record->terms[0]);
}
