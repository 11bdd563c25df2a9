#include "pool/memory/idle_list.h"

static uint64_t freed_ever(const th_pool *pool) {
    return th_books_ever_allocated(&pool->account.books) - th_current(pool, TH_ALLOCATED) -
           th_current(pool, TH_PENDING);
}

uint64_t th_freed_since_listing(const th_pool *pool, const th_arena *arena) {
    return arena->idle.was_filled ? freed_ever(pool) - arena->idle.freed_then : UINT64_MAX;
}

void th_idle_list_remove(th_mapping *mapping) {
    if (mapping->is_listed) {
        mapping->is_listed = false;
        th_list_remove(&mapping->region->arena->idle.mappings, &mapping->among_idle);
    }
}

static th_mapping *listed_at(th_link *link) {
    return TH_LIST_ITEM_BY(th_mapping, among_idle, link);
}

void th_idle_list_clear(th_arena *arena) {
    while (arena->idle.mappings.first != NULL)
        th_idle_list_remove(listed_at(arena->idle.mappings.first));
    arena->idle.was_filled = false;
}

tally_status th_idle_list_fill(th_pool *pool, th_arena *arena) {
    TH_TRY(th_idle_collect_arena(pool, arena, TH_NEWEST_FIRST));
    th_idle_list_clear(arena);
    for (size_t i = 0; i < pool->memory.idle.count; i++) {
        const th_idle *idle = &pool->memory.idle.items[i];
        if (idle->mapping != NULL) {
            th_idle_keep_stamp(idle);
            idle->mapping->is_listed = true;
            th_list_append(&arena->idle.mappings, &idle->mapping->among_idle);
        }
    }
    arena->idle.was_filled = true;
    arena->idle.freed_then = freed_ever(pool);
    return TALLY_OK;
}

th_mapping *th_idle_list_next(th_arena *arena, th_idle_order order, th_mapping *previous) {
    const th_list *list = &arena->idle.mappings;
    const th_link ends = {.previous = list->last, .next = list->first};
    const th_link *from = previous != NULL ? &previous->among_idle : &ends;
    for (;;) {
        th_mapping *mapping = listed_at(order == TH_NEWEST_FIRST ? from->next : from->previous);
        if (mapping == NULL ||
            (mapping->counts_users && mapping->users == 0 && th_may_be_idle(mapping)))
            return mapping;
        from = &mapping->among_idle; /* which keeps its neighbours */
        th_idle_list_remove(mapping);
    }
}
