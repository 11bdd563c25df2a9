// The library's PyTorch view, in the struct of PyTorch or of torch_npu.
#pragma once

#include <tallyheap/views.h>

#include <c10/core/CachingDeviceAllocator.h>

namespace tallyheap {

// A foreign allocator leaves some figures unset, and PyTorch has no way to say so.
inline void add_figure(int64_t &sum, int64_t figure) {
    sum += figure != TALLY_UNSET ? figure : 0;
}

inline void add_gauge(auto &sum, const tally_gauge &gauge) {
    add_figure(sum.current, gauge.current);
    add_figure(sum.peak, gauge.peak);
    add_figure(sum.allocated, gauge.added);
    add_figure(sum.freed, gauge.removed);
}

inline void add_quantity(auto &sum, const tally_quantity &quantity) {
    add_gauge(sum[0], quantity.all);
    add_gauge(sum[1], quantity.small);
    add_gauge(sum[2], quantity.large);
}

inline void add_stats(auto &sum, const tally_torch_stats &own) {
    add_quantity(sum.allocation, own.allocation);
    add_quantity(sum.allocated_bytes, own.allocated_bytes);
    add_quantity(sum.active, own.active);
    add_quantity(sum.active_bytes, own.active_bytes);
    add_quantity(sum.requested_bytes, own.requested_bytes);
    add_quantity(sum.segment, own.segment);
    add_quantity(sum.reserved_bytes, own.reserved_bytes);
    add_quantity(sum.inactive_split, own.inactive_split);
    add_quantity(sum.inactive_split_bytes, own.inactive_split_bytes);
    add_figure(sum.num_alloc_retries, own.num_alloc_retries);
    add_figure(sum.num_ooms, own.num_ooms);
    if constexpr (requires { sum.num_device_alloc; }) {
        add_figure(sum.num_sync_all_streams, own.num_sync_all_streams);
        add_figure(sum.num_device_alloc, own.num_device_alloc);
        add_figure(sum.num_device_free, own.num_device_free);
    }
}

} // namespace tallyheap
