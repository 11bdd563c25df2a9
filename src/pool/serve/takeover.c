#include "pool/serve/takeover.h"

#include "pool/memory/aliases.h"
#include "pool/order/fences.h"
#include "pool/serve/request.h"

tally_status th_alias_order(th_pool *pool, const th_request *request, const th_mapping *last,
                            uint64_t used_at, bool may_wait, bool *is_ordered) {
    th_stream *stream = request->arena->lane->stream;
    th_stream *earlier = th_region_stream(last->region);
    *is_ordered = stream == earlier || earlier->done >= used_at;
    if (*is_ordered) {
        return TALLY_OK;
    }
    if (!may_wait) {
        TH_TRY(th_stream_poll(pool, earlier, used_at));
        *is_ordered = earlier->done >= used_at;
        return TALLY_OK;
    }
    const tally_status status = th_stream_follow(pool, stream, earlier, used_at);
    *is_ordered = status == TALLY_OK;
    return status == TALLY_ERROR_OUT_OF_MEMORY ? TALLY_OK : status;
}

static tally_status try_to_take(th_pool *pool, const th_request *request, const th_block *block,
                                th_mapping *mapping) {
    const th_mapping *holder = mapping->extent->active_mapping;
    if (holder->users > 0 || holder->pins > 0 ||
        (holder->region == block->region && th_span_overlaps(holder->span, th_block_span(block)))) {
        return TALLY_OK;
    }
    bool is_ordered = false;
    TH_TRY(th_alias_order(pool, request, holder, holder->used_at, pool->reclaim.under_pressure,
                          &is_ordered));
    return is_ordered ? th_alias_pass(pool, mapping) : TALLY_OK;
}

tally_status th_alias_take(th_pool *pool, th_request *request, const th_block *block) {
    const th_spans *mappings = &block->region->mappings;
    size_t position = th_spans_seek(mappings, block->address);
    th_mapping *mapping = NULL;
    while ((mapping = (th_mapping *)th_spans_before(mappings, position,
                                                    block->address + block->size)) != NULL) {
        if (mapping->extent->active_mapping != mapping) {
            TH_TRY(try_to_take(pool, request, block, mapping));
        }
        if (mapping->extent->active_mapping == mapping) {
            position++;
            continue;
        }
        bool is_gone = false;
        TH_TRY(th_count_conflict(pool, mapping));
        TH_TRY(th_alias_try_to_unmap(pool, mapping, th_allowed_wait_mode(pool), &is_gone));
        if (!is_gone) {
            request->is_obstructed = true;
            return TALLY_ERROR_OUT_OF_MEMORY;
        }
    }
    return TALLY_OK;
}
