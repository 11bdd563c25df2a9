#include "pool/reclaim/host_pages.h"

#include "backend/host/pages.h"
#include "pool/core/mapping_table.h"
#include "pool/memory/departure.h"
#include "pool/memory/idle.h"

/* A smaller hole is not worth a system call, and there may be millions. */
#define SMALLEST_HOLE (32 * TH_KIB)

/* One pass over the cache. It chooses the pages with an age from `least` to `most`. */
typedef struct sweep {
    uint32_t now, least, most;
    uint64_t wanted, found; /* resident bytes */
} sweep;

typedef void (*hole_visitor)(sweep *self, th_region *region, th_span hole);

static void visit_overlap(sweep *self, hole_visitor visit, const th_block *block, th_span memory) {
    const uint64_t start = th_max(memory.address, block->address);
    const uint64_t end = th_min(th_span_end(&memory), block->address + block->size);
    if (self->found < self->wanted)
        visit(self, block->region, (th_span){start, end - start});
}

/* Only the mapped parts of a free block are visited: a stranger may own the addresses between. */
static void visit_block(sweep *self, hole_visitor visit, const th_block *block) {
    const th_region *region = block->region;
    if (region->is_segment && region->pins == 0)
        visit_overlap(self, visit, block, region->span);
    TH_MAPPINGS_EACH(mapping, region, th_block_span(block))
        if (mapping->pins == 0)
            visit_overlap(self, visit, block, mapping->span);
}

static void visit_holes(th_pool *pool, sweep *self, hole_visitor visit) {
    TH_LIST_EACH(th_lane, lane, &pool->cache.lanes) {
        if (!th_selects_lane((th_selection){0}, lane))
            continue;
        for (th_size_class size_class = 0; size_class < TH_CLASS_COUNT; size_class++)
            TH_INDEX_EACH(block, &lane->arenas[size_class].index, SMALLEST_HOLE)
                visit_block(self, visit, block);
    }
}

/* A page that no block has used yet starts to age when it is first seen. */
static bool is_chosen(const sweep *self, th_host_page *page) {
    page->freed_in = page->freed_in != 0 ? page->freed_in : self->now;
    const uint32_t age = self->now - page->freed_in;
    return age >= self->least && age <= self->most;
}

static void count_hole(sweep *self, th_region *region, th_span hole) {
    (void)region;
    self->found += th_host_resident_in(hole);
}

static void empty_hole(sweep *self, th_region *region, th_span hole) {
    const uint64_t end = th_span_end(&hole);
    for (uint64_t at = hole.address, next = 0; at < end; at = next) {
        next = th_min(th_round_up(at + 1, TH_HUGE_PAGE), end);
        th_host_page *page = th_host_page_at(region, at);
        const th_span part = {at, next - at};
        const uint64_t resident = is_chosen(self, page) ? th_host_resident_in(part) : 0;
        if (resident > 0 && th_host_drop(part)) {
            self->found += resident;
            page->owners = 0;
        }
    }
}

/* An extent with no resident page goes only by age, since releasing it would make no room. */
static tally_status choose_extents(th_pool *pool, sweep *self, th_departure *departure) {
    TH_TRY(th_idle_collect(pool, (th_selection){0}, TH_OLDEST_FIRST));
    for (size_t i = 0; i < pool->memory.idle.count && self->found < self->wanted; i++) {
        const th_idle *idle = &pool->memory.idle.items[i];
        bool is_old = true;
        for (uint64_t at = 0; at < idle->span.size; at += TH_HUGE_PAGE) {
            is_old &=
                is_chosen(self, th_host_page_at(idle->block->region, idle->span.address + at));
        }
        const uint64_t resident = is_old ? th_host_resident_in(idle->span) : 0;
        if (is_old && (resident > 0 || self->least > 0)) {
            self->found += resident;
            th_departure_add_idle(pool, departure, idle);
        }
    }
    return TALLY_OK;
}

static void release_extents(th_pool *pool, sweep *self) {
    th_departure departure = {0};
    (void)th_depart(pool, &departure, TH_RELEASE_EXTENTS, choose_extents(pool, self, &departure));
}

uint64_t th_release_old_pages(th_pool *pool, uint32_t then, uint32_t now, uint32_t age) {
    sweep old = {.now = now, .least = age, .most = UINT32_MAX, .wanted = UINT64_MAX};
    if (th_may_give_back(pool)) {
        release_extents(pool, &old);
        /* Older holes were emptied by an earlier call. */
        old.most = (uint32_t)th_min((uint64_t)age + (uint32_t)(now - then) - 1, UINT32_MAX);
        visit_holes(pool, &old, empty_hole);
    }
    return old.found;
}

uint64_t th_resident_idle_bytes(th_pool *pool) {
    sweep all = {.wanted = UINT64_MAX};
    visit_holes(pool, &all, count_hole);
    return all.found;
}

void th_release_resident_pages(th_pool *pool, uint64_t wanted) {
    sweep any = {.most = UINT32_MAX, .wanted = wanted};
    if (wanted > 0 && th_may_give_back(pool)) {
        release_extents(pool, &any);
        if (any.found < wanted)
            visit_holes(pool, &any, empty_hole);
    }
}

void th_note_pages_dropped(const th_block *block) {
    for (uint64_t at = th_round_up(block->address, TH_HUGE_PAGE); at < block->address + block->size;
         at += TH_HUGE_PAGE)
        th_host_page_at(block->region, at)->owners = 0;
}

void th_empty_block(const th_block *block) {
    (void)th_host_drop(th_block_span(block));
    th_note_pages_dropped(block);
}
