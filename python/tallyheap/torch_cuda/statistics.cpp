// The library's PyTorch view, added to whatever the native allocator holds.
#include "../torch_stats.h"
#include "shim.h"

namespace tallyheap::statistics {
namespace {

using c10::CachingAllocator::Stat;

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
    add_stats(sum, own);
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
