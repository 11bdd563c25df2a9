#include "ledger/board_live.h"

static bool is_taken(const th_list *counts, const uint64_t *cell) {
    TH_LIST_EACH(th_live, live, counts)
        if (live->cell == cell)
            return true;
    return false;
}

void th_live_move(th_live *live, const th_list *counts, th_slot *file, th_live_table *table) {
    for (size_t i = 0; i < TH_LIVE_CELLS && live->file != file; i++) {
        uint64_t *cell = &table->cells[i].bytes;
        if (!is_taken(counts, cell)) {
            *cell = *live->cell;
            live->cell = cell;
            live->file = file;
        }
    }
}

bool th_live_are_all_in(const th_list *counts, const th_slot *file) {
    TH_LIST_EACH(th_live, live, counts)
        if (live->is_unknown || (live->is_counted && live->file != file))
            return false;
    return true;
}

bool th_live_is_any_in(const th_list *counts, const th_slot *file) {
    TH_LIST_EACH(th_live, live, counts)
        if (live->file == file)
            return true;
    return false;
}

/* This reads each word without its owner's lock, as other processes do. An atomic count would
 * double the cost to an allocation. */
__attribute__((no_sanitize("thread"))) int64_t th_live_sum(const th_list *counts) {
    uint64_t sum = 0;
    TH_LIST_EACH(th_live, live, counts) {
        if (live->is_unknown)
            return TALLY_UNSET;
        sum += live->is_counted ? *(volatile const uint64_t *)live->cell : 0;
    }
    return (int64_t)sum;
}

void th_live_restart(th_live *live) {
    *live = (th_live){.cell = &live->unpublished, .link = live->link};
}
