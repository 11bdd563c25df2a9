// One limit for two allocators: each may hold what the other has left of it.
#include "shim.h"

#include <tallyheap/allocator.h>
#include <tallyheap/totals.h>
#include <tallyheap/views.h>

namespace tallyheap::limits {
namespace {

constexpr int64_t unknown = -1;

// The device's size stands for no limit.
struct Device {
    std::mutex mutex;
    double fraction = 1;
    bool has_fraction = false; // even one of 1 replaces the user's limit
    int64_t total = 0, whole = 0;
    int64_t written = unknown; // the pool's own limit
    int writers = 0;
};

using Lock = std::unique_lock<std::mutex>;

Device &at(DeviceIndex device) {
    devices::check_index(device);
    return immortal<std::array<Device, C10_COMPILE_TIME_MAX_GPUS>>()[device];
}

// A limit that was not written here is the user's, from TALLYHEAP_CONF or tally_configure. A
// wrapper would report its own as well, which must not become the pool's.
void notice_users_limit(Device &state, tally_allocator *pool) {
    auto counts = TALLY_INIT(tally_counts);
    tally_xla_stats stats{};
    if (state.writers > 0 || tally_get_counts(pool, &counts) == TALLY_OK ||
        tally_get_xla_stats(pool, &stats) != TALLY_OK || stats.bytes_limit == TALLY_UNSET)
        return;
    if (const int64_t limit = std::min(stats.bytes_limit, state.total); limit != state.written)
        state.whole = state.written = limit;
}

int64_t pools_share(DeviceIndex device, const Device &state) {
    return state.whole < state.total
               ? std::max<int64_t>(state.whole - statistics::native_bytes(device).outside, 0)
               : state.total;
}

// A lower limit may wait for the device, so the lock is dropped. A thread that has written a stale
// share finds that out afterwards, and writes again.
tally_status write_share(DeviceIndex device, tally_allocator *pool, Lock &lock) {
    Device &state = at(device);
    for (int64_t share = 0; (share = pools_share(device, state)) != state.written;) {
        const std::string option = share < state.total ? c10::str("limit:", share) : "limit:none";
        state.writers++;
        lock.unlock();
        const tally_status status = tally_configure(pool, option.c_str());
        lock.lock();
        state.writers--;
        if (status != TALLY_OK)
            return status;
        state.written = share;
    }
    return TALLY_OK;
}

void apply_fraction(DeviceIndex device, tally_allocator *pool, Lock &lock) {
    Device &state = at(device);
    state.whole = static_cast<int64_t>(state.fraction * static_cast<double>(state.total));
    state.written = unknown;
    // An override that has no options has no limit to lift either.
    const tally_status status = write_share(device, pool, lock);
    check(status == TALLY_ERROR_UNSUPPORTED && state.fraction == 1 ? TALLY_OK : status);
}

} // namespace

void init(int device_count) {
    for (int device = 0; device < device_count; device++) {
        Device &state = at(static_cast<DeviceIndex>(device));
        const Lock lock(state.mutex);
        state.fraction = caching::CUDAAllocatorConfig::per_process_memory_fraction();
        state.has_fraction = state.fraction < 1;
    }
}

void open(DeviceIndex device, tally_allocator *pool, size_t total) {
    Device &state = at(device);
    Lock lock(state.mutex);
    if (state.total == 0)
        state.total = state.whole = state.written = static_cast<int64_t>(total);
    if (state.has_fraction)
        apply_fraction(device, pool, lock);
}

double fraction(DeviceIndex device) {
    const Lock lock(at(device).mutex);
    return at(device).fraction;
}

void set_fraction(DeviceIndex device, double fraction) {
    native->setMemoryFraction(fraction, device); // which also checks both
    // A rank may set it for every device, and a context takes hundreds of megabytes of each.
    if (c10::cuda::hasPrimaryContext(device))
        devices::allocator(device);
    Device &state = at(device);
    Lock lock(state.mutex);
    state.fraction = fraction;
    state.has_fraction = true;
    if (state.total == 0)
        return; // open() applies it
    lock.unlock();
    tally_allocator *pool = devices::allocator(device);
    lock.lock();
    apply_fraction(device, pool, lock);
}

int64_t whole(DeviceIndex device) {
    const Lock lock(at(device).mutex);
    return at(device).whole;
}

int64_t withheld(DeviceIndex device) {
    const Lock lock(at(device).mutex);
    return at(device).written != unknown ? at(device).whole - at(device).written : 0;
}

int64_t room(DeviceIndex device) {
    const auto device_free = static_cast<int64_t>(native->getMemoryInfo(device).first);
    tally_xla_stats stats{};
    check(tally_get_xla_stats(devices::allocator(device), &stats));
    return stats.bytes_limit == TALLY_UNSET
               ? device_free
               : std::min(device_free, stats.bytes_limit - stats.pool_bytes);
}

void update_pool(DeviceIndex device) {
    tally_allocator *pool = devices::allocator(device);
    Lock lock(at(device).mutex);
    notice_users_limit(at(device), pool);
    write_share(device, pool, lock); // a free may be calling, and the next call tries again
}

void update_native(DeviceIndex device) {
    tally_allocator *pool = devices::allocator(device);
    Device &state = at(device);
    Lock lock(state.mutex);
    notice_users_limit(state, pool);
    int64_t share = state.total;
    if (int64_t ours = 0; state.whole < state.total && tally_get_committed(pool, &ours) == TALLY_OK)
        share = state.whole - std::max<int64_t>(ours, 0) + statistics::native_bytes(device).inside;
    // PyTorch rounds the product down.
    const double fraction = (static_cast<double>(share) + 0.5) / static_cast<double>(state.total);
    lock.unlock();
    native->setMemoryFraction(std::clamp(fraction, 0.0, 1.0), device);
}

} // namespace tallyheap::limits
