/* A region's mappings in the order of their addresses, each found in constant time. */
#ifndef TH_POOL_CORE_MAPPING_TABLE_H
#define TH_POOL_CORE_MAPPING_TABLE_H

#include "pool/core/records.h"

th_mapping_table th_mapping_table_for(th_span region);
void th_mapping_table_destroy(th_mapping_table *table);
/* Makes sure that a mapping of this span can be inserted. */
tally_status th_mapping_table_reserve(th_mapping_table *table, th_span span);
void th_mapping_table_insert(th_mapping_table *table, th_mapping *mapping);
void th_mapping_table_remove(th_mapping_table *table, const th_mapping *mapping);

/* The mapping of the first filled slot from `slot` on. The caller knows that there is one. */
th_mapping *th_mapping_after_slot(const th_mapping_table *table, uint64_t slot);

/* The first mapping that ends after `address`, or NULL. */
TH_INLINE th_mapping *th_mapping_from(const th_mapping_table *table, uint64_t address) {
    if (table->last == NULL || th_span_end(&table->last->span) <= address)
        return NULL;
    const uint64_t slot = (address - table->base) >> table->shift;
    th_mapping *mapping = table->slots.items[slot];
    mapping = mapping != NULL ? mapping : th_mapping_after_slot(table, slot);
    while (th_span_end(&mapping->span) <= address)
        mapping = mapping->after;
    return mapping;
}

/* The last mapping that starts before `end`, or NULL. */
TH_INLINE th_mapping *th_mapping_before(const th_mapping_table *table, uint64_t end) {
    th_mapping *next = th_mapping_from(table, end - 1);
    return next == NULL ? table->last : next->span.address < end ? next : next->before;
}

/* Visits the mappings that overlap a range of a region. The body must leave the table as it is. */
/* NOLINTBEGIN(bugprone-macro-parentheses) */
#define TH_MAPPINGS_EACH(mapping, region, range)                                                   \
    for (th_mapping *mapping = th_mapping_from(&(region)->mappings, (range).address);              \
         mapping != NULL && mapping->span.address < (range).address + (range).size;                \
         mapping = mapping->after)
/* NOLINTEND(bugprone-macro-parentheses) */

#endif
