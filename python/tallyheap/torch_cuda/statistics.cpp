// The library's PyTorch view and the native allocator's figures, as those of one allocator.
#include "../torch_stats.h"
#include "shim.h"

namespace tallyheap::statistics {
namespace {

using c10::CachingAllocator::Stat;
using caching::DeviceStats;

struct Family {
    pools::StatArray DeviceStats::*theirs;
    tally_quantity tally_torch_stats::*ours;
};

constexpr std::array<Family, 9> families{{
    {&DeviceStats::allocation, &tally_torch_stats::allocation},
    {&DeviceStats::allocated_bytes, &tally_torch_stats::allocated_bytes},
    {&DeviceStats::active, &tally_torch_stats::active},
    {&DeviceStats::active_bytes, &tally_torch_stats::active_bytes},
    {&DeviceStats::requested_bytes, &tally_torch_stats::requested_bytes},
    {&DeviceStats::segment, &tally_torch_stats::segment},
    {&DeviceStats::reserved_bytes, &tally_torch_stats::reserved_bytes},
    {&DeviceStats::inactive_split, &tally_torch_stats::inactive_split},
    {&DeviceStats::inactive_split_bytes, &tally_torch_stats::inactive_split_bytes},
}};

struct Device {
    std::atomic<bool> has_native_pools = false;
    // These replace the native counts, which would include each failed try that another remedy
    // followed, and would count each empty_cache a second time.
    std::atomic<int64_t> extra_ooms = 0, earlier_syncs = 0;
    std::atomic<int64_t> total = INT64_MAX;
    std::atomic<uint64_t> readings = 0, native_releases = 0;

    std::mutex mutex;
    DeviceStats native; // a copy, since the native allocator waits for the device under its lock
    uint64_t reading = 0, releases_before_reading = 0;
    DeviceStats peaks; // of the sum, which neither allocator knows
    // Native segments that are blocks of the library's, through the pluggable hooks.
    std::unordered_set<uint64_t> inside;
    Stat inside_count, inside_bytes;
};

Device &at(DeviceIndex device) {
    return immortal<std::array<Device, C10_COMPILE_TIME_MAX_GPUS>>().at(device);
}

void subtract(tally_quantity &quantity, const Stat &segments) {
    for (tally_gauge *gauge : {&quantity.all, &quantity.large}) {
        if (gauge->current == TALLY_UNSET || gauge->added == TALLY_UNSET)
            continue;
        gauge->current -= segments.current;
        gauge->added -= segments.allocated;
        gauge->removed -= segments.freed;
        gauge->peak = segments.peak > 0 ? gauge->current : gauge->peak;
    }
}

// These two expect the device's mutex.

tally_torch_stats read_own(const Device &state, tally_allocator *pool) {
    auto own = TALLY_INIT(tally_torch_stats);
    check(tally_get_torch_stats(pool, &own));
    for (auto *count : {&own.allocation, &own.active})
        subtract(*count, state.inside_count);
    for (auto *bytes :
         {&own.allocated_bytes, &own.active_bytes, &own.requested_bytes, &own.reserved_bytes})
        subtract(*bytes, state.inside_bytes);
    return own;
}

void raise_peaks(Device &state, const tally_torch_stats &own) {
    // Memory that the native allocator has released since its reading may now be the library's too.
    // The thread that released it is about to take a new reading.
    const bool is_stale = state.native_releases != state.releases_before_reading;
    for (const Family &family : families) {
        const bool may_count_twice = is_stale && family.theirs == &DeviceStats::reserved_bytes;
        const tally_quantity &quantity = own.*family.ours;
        const std::array gauges{quantity.all, quantity.small, quantity.large};
        for (size_t i = 0; i < gauges.size(); i++) {
            const Stat &theirs = (state.native.*family.theirs)[i];
            int64_t &peak = (state.peaks.*family.theirs)[i].peak;
            const int64_t sum = theirs.current + std::max<int64_t>(gauges[i].current, 0);
            peak = std::max({peak, theirs.peak, gauges[i].peak, may_count_twice ? 0 : sum});
            // The library books a release only once the driver has returned. By then the native
            // allocator may hold that memory, and the sum would exceed the card.
            peak = std::min<int64_t>(peak, state.total);
        }
    }
}

// Segments that a custom allocator carves out of a larger tensor count twice, as in PyTorch.
bool fills_a_block(const caching::TraceEntry &segment) {
    constexpr int64_t smallest_segment = 2 << 20;
    const int64_t rest =
        devices::size_of(segment.device_, reinterpret_cast<void *>(segment.addr_)) -
        static_cast<int64_t>(segment.size_);
    return rest >= 0 && rest < smallest_segment;
}

void note_segment(const caching::TraceEntry &entry) {
    if (entry.action_ == history::Action::SEGMENT_FREE ||
        entry.action_ == history::Action::SEGMENT_UNMAP)
        at(entry.device_).native_releases++;
    const bool is_new = entry.action_ == history::Action::SEGMENT_ALLOC;
    if (is_new ? !fills_a_block(entry) : entry.action_ != history::Action::SEGMENT_FREE)
        return;
    Device &state = at(entry.device_);
    const std::lock_guard lock(state.mutex);
    if (is_new ? state.inside.insert(entry.addr_).second : state.inside.erase(entry.addr_) != 0) {
        const auto change = is_new ? &Stat::increase : &Stat::decrease;
        (state.inside_count.*change)(1);
        (state.inside_bytes.*change)(entry.size_);
    }
}

// A template, since older releases lack the field.
template <typename Stats> void add_private_pools(Stats &sum, DeviceIndex device) {
    if constexpr (requires { sum.reserved_bytes_by_private_pools; })
        for (const auto &[id, reserved] : pools::reserved(device))
            sum.reserved_bytes_by_private_pools[id] = reserved;
}

void add_own(DeviceStats &sum, DeviceIndex device) {
    tally_allocator *pool = devices::allocator(device);
    Device &state = at(device);
    const std::lock_guard lock(state.mutex);
    const tally_torch_stats own = read_own(state, pool);
    sum.num_ooms = state.extra_ooms;
    sum.num_sync_all_streams = state.earlier_syncs;
    add_stats(sum, own);
    if (!state.has_native_pools)
        return;
    raise_peaks(state, own);
    for (const Family &family : families) {
        for (size_t i = 0; i < (sum.*family.theirs).size(); i++) {
            Stat &stat = (sum.*family.theirs)[i];
            stat.peak = std::max(stat.current, (state.peaks.*family.theirs)[i].peak);
        }
    }
}

// Of two readings, the one that began later has seen all the calls that came before either.
void copy_native(DeviceIndex device, bool forgets_peaks) {
    tally_allocator *pool = devices::allocator(device);
    Device &state = at(device);
    const uint64_t reading = ++state.readings, releases = state.native_releases;
    DeviceStats fresh = native->getDeviceStats(device);
    const std::lock_guard lock(state.mutex);
    if (reading > state.reading) {
        state.reading = reading;
        state.releases_before_reading = releases;
        state.native = std::move(fresh);
    }
    if (forgets_peaks) {
        state.peaks = {};
        state.inside_count.reset_peak();
        state.inside_bytes.reset_peak();
    }
    raise_peaks(state, read_own(state, pool));
}

void reset_books(DeviceIndex device, tally_status (*reset)(tally_allocator *)) {
    if (devices::is_open(device))
        check(reset(devices::allocator(device)));
}

} // namespace

void follow_native() {
    native->attachAllocatorTraceTracker(note_segment);
}

void open(DeviceIndex device, size_t total) {
    at(device).total = static_cast<int64_t>(total);
    at(device).earlier_syncs = native->getDeviceStats(device).num_sync_all_streams;
}

void read_native(DeviceIndex device) {
    at(device).has_native_pools = true;
    copy_native(device, false);
}

void note_allocation(DeviceIndex device) {
    Device &state = at(device);
    if (C10_LIKELY(!state.has_native_pools.load(std::memory_order_relaxed)))
        return;
    tally_allocator *pool = devices::allocator(device);
    const std::lock_guard lock(state.mutex);
    raise_peaks(state, read_own(state, pool));
}

void correct_ooms(DeviceIndex device, int change) {
    at(device).extra_ooms += change;
}

NativeBytes native_bytes(DeviceIndex device) {
    Device &state = at(device);
    const std::lock_guard lock(state.mutex);
    const int64_t inside = state.inside_bytes.current;
    return {inside, std::max<int64_t>(state.native.reserved_bytes[0].current - inside, 0)};
}

uint64_t native_releases(DeviceIndex device) {
    return at(device).native_releases;
}

DeviceStats read(DeviceIndex device) {
    DeviceStats sum = native->getDeviceStats(device);
    if (devices::is_open(device)) {
        add_own(sum, device);
        add_private_pools(sum, device);
    }
    return sum;
}

void reset_peaks(DeviceIndex device) {
    native->resetPeakStats(device);
    reset_books(device, tally_reset_peaks);
    if (at(device).has_native_pools)
        copy_native(device, true);
    pools::reset_reserved(device, &Stat::reset_peak);
}

void reset_accumulated(DeviceIndex device) {
    native->resetAccumulatedStats(device);
    reset_books(device, tally_reset_cumulative);
    pools::reset_reserved(device, &Stat::reset_accumulated);
    Device &state = at(device);
    const std::lock_guard lock(state.mutex);
    state.extra_ooms = state.earlier_syncs = 0;
    state.inside_count.reset_accumulated();
    state.inside_bytes.reset_accumulated();
}

size_t largest_request(DeviceIndex device, size_t device_free) {
    tally_xla_stats own{};
    check(tally_get_xla_stats(devices::allocator(device), &own));
    const int64_t cached = own.largest_free_block_bytes;
    return cached == TALLY_UNSET ? device_free : std::max(device_free, static_cast<size_t>(cached));
}

} // namespace tallyheap::statistics
