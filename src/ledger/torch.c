#include "ledger/torch.h"

void th_torch_count_pending(th_torch_counters *counters, th_size_class size_class, int64_t sign,
                            uint64_t requested, uint64_t size) {
    const int64_t amounts[TH_ACTIVE_QUANTITIES] = {
        [TH_BLOCKS] = 1, [TH_REQUESTED] = (int64_t)requested, [TH_ALLOCATED] = (int64_t)size};
    for (size_t quantity = 0; quantity < TH_ACTIVE_QUANTITIES; quantity++) {
        counters->active[size_class][quantity].pending += sign * amounts[quantity];
        counters->active[TH_ACTIVE_ALL][quantity].pending += sign * amounts[quantity];
    }
}

static void update_active_peaks(th_torch_counters *counters, const th_books *books,
                                bool may_lower) {
    for (size_t i = 0; i <= TH_ACTIVE_ALL; i++) {
        const th_column *column = i == TH_ACTIVE_ALL ? &books->all : &books->classes[i];
        for (size_t quantity = 0; quantity < TH_ACTIVE_QUANTITIES; quantity++) {
            th_active *active = &counters->active[i][quantity];
            const int64_t now =
                (int64_t)th_column_current(column, (th_quantity)quantity) + active->pending;
            if (may_lower || now > active->active_peak)
                active->active_peak = now;
        }
    }
}

void th_torch_raise_peaks(th_torch_counters *counters, const th_books *books) {
    update_active_peaks(counters, books, false);
}

void th_torch_reset_peaks(th_torch_counters *counters, const th_books *books) {
    th_books_reset_peaks(&counters->segments);
    th_books_reset_peaks(&counters->inactive_split);
    update_active_peaks(counters, books, true);
}

void th_torch_reset_cumulative(th_torch_counters *counters) {
    th_books_reset_cumulative(&counters->segments);
    th_books_reset_cumulative(&counters->inactive_split);
    for (size_t i = 0; i <= TH_ACTIVE_ALL; i++)
        for (size_t quantity = 0; quantity < TH_ACTIVE_QUANTITIES; quantity++)
            counters->active[i][quantity].pending_at_reset = counters->active[i][quantity].pending;
}

tally_torch_stats th_torch_from_stats(const tally_stats *stats) {
    const tally_quantity unset = TH_UNSET_QUANTITY;
    return (tally_torch_stats){.allocation = stats->blocks,
                               .allocated_bytes = stats->allocated,
                               .active = unset,
                               .active_bytes = unset,
                               .requested_bytes = stats->requested,
                               .segment = unset,
                               .reserved_bytes = stats->committed,
                               .inactive_split = unset,
                               .inactive_split_bytes = unset,
                               .oversize_allocations = TH_UNSET_GAUGE,
                               .oversize_segments = TH_UNSET_GAUGE,
                               .max_split_size = TALLY_UNSET,
                               .num_alloc_retries = stats->num_retries,
                               .num_ooms = stats->num_ooms,
                               .num_sync_all_streams = TALLY_UNSET,
                               .num_device_alloc = stats->num_driver_allocs,
                               .num_device_free = stats->num_driver_frees};
}

static tally_gauge with_pending(tally_gauge live, const th_active *active) {
    return (tally_gauge){.current = live.current + active->pending,
                         .peak = active->active_peak > live.peak ? active->active_peak : live.peak,
                         .added = live.added,
                         .removed = live.removed - (active->pending - active->pending_at_reset)};
}

static tally_quantity active_of(const th_torch_counters *counters, const tally_quantity *live,
                                th_quantity quantity) {
    return (tally_quantity){
        .all = with_pending(live->all, &counters->active[TH_ACTIVE_ALL][quantity]),
        .small = with_pending(live->small, &counters->active[TH_SMALL][quantity]),
        .large = with_pending(live->large, &counters->active[TH_LARGE][quantity]),
    };
}

void th_torch_add_pending(tally_torch_stats *view, const th_torch_counters *counters) {
    view->active = active_of(counters, &view->allocation, TH_BLOCKS);
    view->active_bytes = active_of(counters, &view->allocated_bytes, TH_ALLOCATED);
    view->requested_bytes = active_of(counters, &view->requested_bytes, TH_REQUESTED);
}

tally_torch_stats th_torch_read(const th_torch_counters *counters, const th_books *books) {
    tally_stats stats;
    th_books_read(books, &stats);
    tally_torch_stats view = th_torch_from_stats(&stats);
    th_torch_add_pending(&view, counters);
    view.segment = th_books_quantity(&counters->segments, TH_BLOCKS);
    view.inactive_split = th_books_quantity(&counters->inactive_split, TH_BLOCKS);
    view.inactive_split_bytes = th_books_quantity(&counters->inactive_split, TH_CACHED);
    view.oversize_allocations = view.oversize_segments = (tally_gauge){0};
    view.max_split_size = -1;
    view.num_sync_all_streams = books->counts.full_syncs;
    return view;
}

tally_torch_fl_stats th_torch_fl_from_stats(const tally_stats *stats) {
    return (tally_torch_fl_stats){.allocated_bytes = stats->allocated.all.current,
                                  .peak_allocated_bytes = stats->allocated.all.peak,
                                  .reserved_bytes = stats->committed.all.current,
                                  .peak_reserved_bytes = stats->committed.all.peak,
                                  .num_alloc_calls = stats->num_allocs,
                                  .num_free_calls = stats->num_frees,
                                  .num_device_malloc = stats->num_driver_allocs,
                                  .num_device_free = stats->num_driver_frees,
                                  .num_alloc_retries = stats->num_retries};
}
