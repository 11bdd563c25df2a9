#include "pool/core/mapping_table.h"

#include <stdlib.h>

/* A slot covers 2 MiB, the usual page, or more where that would take too many. */
enum { LEAST_SHIFT = 21, MOST_SLOTS = 1 << 18, WORD_BITS = 64 };

th_mapping_table th_mapping_table_for(th_span region) {
    th_mapping_table table = {.base = region.address, .shift = LEAST_SHIFT};
    while (region.size >> table.shift > MOST_SLOTS)
        table.shift++;
    return table;
}

void th_mapping_table_destroy(th_mapping_table *table) {
    free((void *)table->slots.items);
    free(table->filled.items);
}

static uint64_t slot_of(const th_mapping_table *table, uint64_t address) {
    return (address - table->base) >> table->shift;
}

tally_status th_mapping_table_reserve(th_mapping_table *table, th_span span) {
    const uint64_t last = slot_of(table, th_span_end(&span) - 1);
    TH_TRY(TH_ARRAY_RESERVE(&table->slots, last + 1));
    return TH_ARRAY_RESERVE(&table->filled, last / WORD_BITS + 1);
}

th_mapping *th_mapping_after_slot(const th_mapping_table *table, uint64_t slot) {
    uint64_t word = slot / WORD_BITS;
    uint64_t bits = table->filled.items[word] & (UINT64_MAX << (slot % WORD_BITS));
    while (bits == 0)
        bits = table->filled.items[++word];
    return table->slots.items[word * WORD_BITS + (unsigned)__builtin_ctzll(bits)];
}

static void set_slot(th_mapping_table *table, uint64_t slot, th_mapping *mapping) {
    const uint64_t bit = UINT64_C(1) << (slot % WORD_BITS);
    uint64_t *word = &table->filled.items[slot / WORD_BITS];
    *word = mapping != NULL ? *word | bit : *word & ~bit;
    table->slots.items[slot] = mapping;
}

void th_mapping_table_insert(th_mapping_table *table, th_mapping *mapping) {
    mapping->after = th_mapping_from(table, mapping->span.address);
    th_mapping **back = mapping->after != NULL ? &mapping->after->before : &table->last;
    mapping->before = *back;
    *back = mapping;
    if (mapping->before != NULL)
        mapping->before->after = mapping;
    const uint64_t last = slot_of(table, th_span_end(&mapping->span) - 1);
    for (uint64_t slot = slot_of(table, mapping->span.address); slot <= last; slot++)
        if (table->slots.items[slot] == NULL || table->slots.items[slot] == mapping->after)
            set_slot(table, slot, mapping);
}

void th_mapping_table_remove(th_mapping_table *table, const th_mapping *mapping) {
    th_mapping *after = mapping->after;
    *(after != NULL ? &after->before : &table->last) = mapping->before;
    if (mapping->before != NULL)
        mapping->before->after = after;
    const uint64_t last = slot_of(table, th_span_end(&mapping->span) - 1);
    for (uint64_t slot = slot_of(table, mapping->span.address); slot <= last; slot++) {
        if (table->slots.items[slot] == mapping) {
            const bool is_shared = after != NULL && slot_of(table, after->span.address) == slot;
            set_slot(table, slot, is_shared ? after : NULL);
        }
    }
}
