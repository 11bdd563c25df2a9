// The library's PyTorch view, added to whatever the native allocator holds.
#include "shim.h"

#include <tallyheap/views.h>

namespace tallyheap::statistics {
namespace {

using c10::CachingAllocator::Stat;

void add(Stat &sum, const tally_gauge &gauge) {
    sum.current += gauge.current;
    sum.peak += gauge.peak;
    sum.allocated += gauge.added;
    sum.freed += gauge.removed;
}

void add(pools::StatArray &sum, const tally_quantity &quantity) {
    add(sum[0], quantity.all);
    add(sum[1], quantity.small);
    add(sum[2], quantity.large);
}

// A template, since older releases lack the field.
template <typename Stats> void add_private_pools(Stats &sum, DeviceIndex device) {
    if constexpr (requires { sum.reserved_bytes_by_private_pools; })
        for (const auto &[id, reserved] : pools::reserved(device))
            sum.reserved_bytes_by_private_pools[id] = reserved;
}

} // namespace

caching::DeviceStats read(DeviceIndex device) {
    caching::DeviceStats sum = native->getDeviceStats(device);
    if (!devices::is_open(device))
        return sum;
    auto own = TALLY_INIT(tally_torch_stats);
    check(tally_get_torch_stats(devices::allocator(device), &own));
    add(sum.allocation, own.allocation);
    add(sum.allocated_bytes, own.allocated_bytes);
    add(sum.active, own.active);
    add(sum.active_bytes, own.active_bytes);
    add(sum.requested_bytes, own.requested_bytes);
    add(sum.segment, own.segment);
    add(sum.reserved_bytes, own.reserved_bytes);
    add(sum.inactive_split, own.inactive_split);
    add(sum.inactive_split_bytes, own.inactive_split_bytes);
    sum.num_alloc_retries += own.num_alloc_retries;
    sum.num_ooms += own.num_ooms;
    sum.num_sync_all_streams += own.num_sync_all_streams;
    sum.num_device_alloc += own.num_device_alloc;
    sum.num_device_free += own.num_device_free;
    add_private_pools(sum, device);
    return sum;
}

void reset_peaks(DeviceIndex device) {
    native->resetPeakStats(device);
    if (devices::is_open(device))
        check(tally_reset_peaks(devices::allocator(device)));
    pools::reset_reserved(device, &Stat::reset_peak);
}

void reset_accumulated(DeviceIndex device) {
    native->resetAccumulatedStats(device);
    if (devices::is_open(device))
        check(tally_reset_cumulative(devices::allocator(device)));
    pools::reset_reserved(device, &Stat::reset_accumulated);
}

size_t largest_request(DeviceIndex device, size_t device_free) {
    tally_xla_stats own{};
    check(tally_get_xla_stats(devices::allocator(device), &own));
    return std::max(device_free, static_cast<size_t>(own.largest_free_block_bytes));
}

} // namespace tallyheap::statistics
