/* The events that a pool sends to its sinks. */
#ifndef TH_POOL_ACCOUNT_EMIT_H
#define TH_POOL_ACCOUNT_EMIT_H

#include "pool/core/state.h"

void th_emit_block(th_pool *pool, uint32_t kind, uint32_t flags, const th_block *block);
/* Sends a resize as a free and an allocation. The block still has its former request. */
void th_emit_resize(th_pool *pool, const th_block *block, uint64_t former_size, uint64_t size,
                    uint64_t requested);
void th_emit_workspace(th_pool *pool, const th_block *block, th_workspace_change change);
void th_emit_use(th_pool *pool, const th_block *block, const th_stream *stream);
void th_emit_memory(th_pool *pool, uint32_t kind, uint64_t size);
/* A mapping has events only while it is accessible. */
void th_emit_mapping(th_pool *pool, uint32_t kind, const th_mapping *mapping);
void th_emit_region(th_pool *pool, const th_region *region, bool is_added);
void th_emit_oom(th_pool *pool, tally_stream stream, const tally_oom *oom);
void th_emit_state(th_emitter *emitter, const th_sink *sink);
/* Calls th_emit_WHAT if the pool has a sink. Without one it costs a branch. */
#define TH_EMIT(what, pool, ...)                                                                   \
    (TH_UNLIKELY(((pool)->account.slow_path_reasons & TH_SLOW_EVENTS) != 0)                        \
         ? th_emit_##what(pool, __VA_ARGS__)                                                       \
         : (void)0)

#endif
