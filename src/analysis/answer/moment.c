#include "analysis/answer/moment.h"

static int by_address(const void *left, const void *right) {
    const th_held_block *a = left, *b = right;
    return TH_COMPARE(a->block.address, b->block.address);
}

th_moment th_moment_of(const th_walk *walk) {
    th_moment moment = {.event = walk->event,
                        .block = walk->block,
                        .position = walk->position,
                        .steps_done = walk->steps_done,
                        .levels = walk->levels};
    for (size_t i = 0; i < walk->held.count; i++)
        if (walk->held.items[i].state != TH_BLOCK_FREE)
            TH_APPEND(moment.blocks, walk->held.items[i]);
    th_sort(moment.blocks.items, moment.blocks.count, sizeof(th_held_block), by_address);
    for (size_t i = 0; i < walk->ranges.count; i++)
        TH_APPEND(moment.ranges, walk->ranges.items[i]);
    return moment;
}

th_moment th_find_moment(const th_trace *trace, uint64_t position, uint64_t steps_done) {
    th_walk walk = th_walk_start(trace, "Searching");
    while (walk.position < position && walk.steps_done < steps_done && th_walk_advance(&walk))
        continue;
    th_moment moment = th_moment_of(&walk);
    th_walk_release(&walk);
    return moment;
}

void th_moment_release(th_moment *moment) {
    TH_DISCARD(moment->blocks);
    TH_DISCARD(moment->ranges);
}

static uint64_t key_of(const th_trace_block *block, th_sites *sites, th_grouping grouping) {
    switch (grouping) {
    case TH_BY_SITE:
        return th_site_of(sites, block);
    case TH_BY_PART:
        return (uint64_t)th_site_of(sites, block) << 32 | th_part_of(sites, block->stack);
    case TH_BY_TAG:
        return block->tag;
    case TH_BY_MODULE:
        return block->module;
    default: /* blocks without a stack stay apart by site */
        return (uint64_t)th_site_of(sites, block) << 32 | block->stack;
    }
}

static int largest_first(const void *left, const void *right) {
    const th_holding *a = left, *b = right;
    return a->bytes != b->bytes ? TH_COMPARE(b->bytes, a->bytes) : TH_COMPARE(a->key, b->key);
}

th_holdings th_group_blocks(const th_moment *moment, th_sites *sites, th_grouping grouping) {
    th_holdings holdings = {0};
    th_key_map numbers = {0};
    for (size_t i = 0; i < moment->blocks.count; i++) {
        const th_trace_block *block = &moment->blocks.items[i].block;
        uint64_t key = key_of(block, sites, grouping);
        size_t number = th_key_map_get(&numbers, key);
        if (number >= holdings.count) {
            th_key_map_set(&numbers, key, number = holdings.count);
            TH_APPEND(holdings, ((th_holding){.key = key, .largest = *block}));
        }
        th_holding *holding = &holdings.items[number];
        holding->bytes += block->size;
        holding->blocks++;
        if (block->size > holding->largest.size)
            holding->largest = *block;
    }
    th_key_map_release(&numbers);
    th_sort(holdings.items, holdings.count, sizeof(th_holding), largest_first);
    return holdings;
}
