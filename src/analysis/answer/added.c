#include "analysis/answer/added.h"

static bool counts(const th_held_block *held) {
    return held->number && held->state == TH_BLOCK_LIVE;
}

static th_moment without_earlier(th_moment moment) {
    size_t kept = 0;
    moment.levels = (th_levels){0};
    for (size_t i = 0; i < moment.blocks.count; i++) {
        if (!counts(&moment.blocks.items[i]))
            continue;
        moment.levels.requested += moment.blocks.items[i].block.size;
        moment.blocks.items[kept++] = moment.blocks.items[i];
    }
    moment.blocks.count = kept;
    return moment;
}

th_added th_find_added(const th_trace *trace) {
    uint64_t level = 0, peak = 0, peak_position = 0, all_live = 0;
    th_walk walk = th_walk_start(trace, "Analysing");
    while (th_walk_advance(&walk)) {
        uint64_t before = all_live;
        all_live = walk.levels.requested - walk.levels.retired;
        if (all_live != before && walk.held.items[walk.event.block].number)
            level = level + all_live - before;
        if (level > peak) {
            peak = level;
            peak_position = walk.position;
        }
    }
    th_added added = {.end = without_earlier(th_moment_of(&walk))};
    th_walk_release(&walk);
    added.peak = without_earlier(th_find_moment(trace, peak_position, UINT64_MAX));
    return added;
}

void th_added_release(th_added *added) {
    th_moment_release(&added->peak);
    th_moment_release(&added->end);
}
