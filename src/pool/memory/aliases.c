#include "pool/memory/aliases.h"

#include "pool/core/mapping_table.h"
#include "pool/memory/extents.h"
#include "pool/order/fences.h"
#include "pool/order/handover.h"
#include "pool/order/streams.h"

tally_status th_alias_take_over(const th_handover *handover, const th_mapping *old,
                                uint64_t *stamp) {
    th_pool *pool = handover->pool;
    const th_arena *from = old->region->arena;
    th_stream *stream = handover->to->lane->stream;
    *stamp = 0;
    TH_TRY(th_handover_order(handover, from, old->used_at));
    if (th_is_finished(pool, from->lane, old->used_at))
        return TALLY_OK;
    *stamp = stream == from->lane->stream ? old->used_at : th_clock_tick(pool);
    return th_records_at_free(pool, stream) ? th_stream_fence_now(pool, stream, *stamp) : TALLY_OK;
}

/* Besides `claimed`, the claims of other threads may reach into the new mapping. */
static void count_users(th_mapping *mapping, th_block *claimed) {
    th_block *block = claimed;
    while (block->address > mapping->span.address)
        block = block->before;
    for (; block->state != TH_BLOCK_EDGE && block->address < th_span_end(&mapping->span);
         block = block->after) {
        if (block->state != TH_BLOCK_FREE) {
            mapping->users++;
            block->flags |= TH_BLOCK_ON_ALIAS;
        }
    }
}

/* Nothing may fail after the mapping is made: another thread's claim may already reach into it. */
tally_status th_alias_add(const th_handover *handover, const th_mapping *idle, th_block *claimed,
                          uint64_t address) {
    th_extent *extent = idle->extent;
    uint64_t stamp = 0;
    TH_TRY(th_alias_take_over(handover, idle, &stamp));
    TH_TRY(th_mapping_add(handover->pool, claimed->region, address, extent));
    th_mapping *added = TH_LIST_ITEM(th_mapping, extent->mappings.last);
    count_users(added, claimed);
    claimed->region->arena->has_aliases = idle->region->arena->has_aliases = true;
    th_alias_activate(handover->pool, added, stamp);
    return TALLY_OK;
}

void th_alias_join(th_block *block) {
    TH_MAPPINGS_EACH(mapping, block->region, th_block_span(block))
        th_alias_count(mapping, block);
}

uint64_t th_alias_leave(const th_block *block, uint64_t freed_at) {
    const th_span whole = th_block_span(block);
    const th_mapping *first_counting = NULL;
    TH_MAPPINGS_EACH(mapping, block->region, whole) {
        if (mapping->counts_users) {
            mapping->used_at = th_max(mapping->used_at, freed_at);
            mapping->counts_users = --mapping->users > 0 || th_has_rival(mapping);
            first_counting =
                first_counting == NULL && mapping->counts_users ? mapping : first_counting;
        }
    }
    return first_counting != NULL ? th_less(first_counting->span.address, whole.address)
                                  : whole.size;
}
