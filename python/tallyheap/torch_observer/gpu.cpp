// Watches the caching allocator of PyTorch or torch_npu through its trace hook, which it calls
// under the device's lock and whether or not the program records a history of its own.
#include "block_sizes.h"

#include <tallyheap/events.h>

#ifdef TH_TORCH_NPU
#include <torch_npu/csrc/core/npu/NPUCachingAllocator.h>
#elif defined(USE_ROCM)
#include <c10/hip/HIPCachingAllocator.h>
#else
#include <c10/cuda/CUDACachingAllocator.h>
#endif

#include <atomic>
#include <cmath>
#include <cstdio>
#include <map>
#include <mutex>

namespace tallyheap::gpu_observer {
namespace {

#ifdef TH_TORCH_NPU
namespace caching = c10_npu::NPUCachingAllocator;
#elif defined(TH_HAS_HIP_NAMESPACE)
namespace caching = c10::hip::HIPCachingAllocator;
#else
namespace caching = c10::cuda::CUDACachingAllocator;
#endif
#ifdef TH_TORCH_NPU
constexpr int32_t device_kind = TALLY_KIND_ASCEND;
#elif defined(USE_ROCM)
constexpr int32_t device_kind = TALLY_KIND_HIP;
#else
constexpr int32_t device_kind = TALLY_KIND_CUDA;
#endif

using caching::TraceEntry;

// The hook is attached before the snapshot that gives the starting state. Entries up to that
// snapshot's own are part of it, and later ones wait until it has been told.
struct Device {
    std::atomic<bool> is_current = false;
    std::atomic<tally_observer *> observer = nullptr;
    bool is_refused = false;
    BlockSizes sizes;
    std::vector<TraceEntry> waiting;
};

struct State {
    std::vector<Device> devices;
    std::mutex mutex; // for a device that is not current yet
    std::mutex pools_mutex;
    std::map<c10::MempoolId_t, Splitting> special_pools;
};

// Never destroyed: tensors are still freed while static destructors run.
State &state = *new State;
thread_local bool is_starting = false;
// Set by an adapter that will try again, so that a failure is not yet the program's.
thread_local bool is_first_try = false;
// A block that a checkpoint restores is reported at its whole size, with the padding in it.
thread_local bool is_restoring = false;

// torch_npu reports a failure on the failing device's thread, with that device current.
size_t capacity_of([[maybe_unused]] c10::DeviceIndex device) {
#ifdef TH_TORCH_NPU
    size_t device_free = 0, total = 0;
    TORCH_CHECK(aclrtGetMemInfo(ACL_HBM_MEM, &device_free, &total) == ACL_SUCCESS);
    return total;
#else
    return caching::get()->getMemoryInfo(device).second;
#endif
}

// A device is opened at its first event, so that none gets a context for the observer's sake.
tally_observer *observer_of(Device &device, c10::DeviceIndex index) {
    tally_observer *observer = device.observer.load(std::memory_order_relaxed);
    if (C10_LIKELY(observer != nullptr) || device.is_refused)
        return observer;
    device.is_refused =
        tally_observer_create(TALLY_DEVICE(device_kind, index), "pytorch", &observer) != TALLY_OK;
    if (device.is_refused)
        std::fprintf(stderr, "tallyheap: GPU %d is not observed: %s\n", index, tally_last_error());
    return device.observer = observer;
}

tally_event event_of(uint32_t kind, uint32_t flags, uint64_t address, size_t size) {
    auto event = TALLY_INIT(tally_event);
    event.kind = kind;
    event.flags = flags;
    event.address = address;
    event.size = size;
    return event;
}

tally_event alloc_event(uint64_t address, size_t size, size_t requested, void *stream,
                        const c10::MempoolId_t &pool) {
    tally_event event = event_of(TALLY_EVENT_ALLOC, 0, address, size);
    event.requested = requested;
    event.stream = stream;
    event.private_pool = pool.first << 32 | pool.second;
    return event;
}

Splitting splitting_of(const c10::MempoolId_t &pool) {
    if (C10_UNLIKELY(pool != c10::MempoolId_t{})) {
        const std::lock_guard lock(state.pools_mutex);
        if (const auto found = state.special_pools.find(pool); found != state.special_pools.end())
            return found->second;
    }
    return Config::use_expandable_segments() ? Splitting::ALWAYS : Splitting::IF_WORTHWHILE;
}

void report_failure(tally_observer *observer, const TraceEntry &entry) {
    auto oom = TALLY_INIT(tally_oom);
    oom.largest_free_bytes = oom.limit_bytes = oom.device_total_bytes = TALLY_UNSET;
    oom.device_free_bytes = static_cast<int64_t>(entry.addr_);
    try {
        const auto total = static_cast<double>(capacity_of(entry.device_));
        const double fraction = caching::get()->getMemoryFraction(entry.device_);
        oom.device_total_bytes = static_cast<int64_t>(total);
        oom.limit_bytes = fraction < 1 ? std::llround(fraction * total) : TALLY_UNSET;
    } catch (const c10::Error &) {
        oom.device_total_bytes = TALLY_UNSET; // the program must get its own error, not this one
    }
    tally_event event = event_of(TALLY_EVENT_OOM, 0, 0, 0);
    event.requested = entry.size_;
    event.stream = entry.stream_;
    event.oom = &oom;
    (void)tally_observer_report(observer, &event);
}

void take(Device &device, const TraceEntry &entry) {
    const uint64_t address = entry.addr_;
    const size_t size = entry.size_;
    const size_t unpadded = size - (is_restoring ? device.sizes.padding : 0);
    tally_event event;
    switch (entry.action_) {
    case TraceEntry::ALLOC:
        event = alloc_event(address,
                            device.sizes.allocate(address, unpadded, splitting_of(entry.mempool_)),
                            size, entry.stream_, entry.mempool_);
        break;
    case TraceEntry::FREE_REQUESTED:
        event = event_of(TALLY_EVENT_FREE, TALLY_EVENT_IS_PENDING, address, 0);
        break;
    case TraceEntry::FREE_COMPLETED:
        device.sizes.remove_block(address, size);
        event = event_of(TALLY_EVENT_REUSABLE, 0, address, 0);
        break;
    case TraceEntry::SEGMENT_ALLOC:
        device.sizes.add_segment(address, size);
        event = event_of(TALLY_EVENT_MAP, TALLY_EVENT_IS_SEGMENT, address, size);
        break;
    case TraceEntry::SEGMENT_MAP:
        event = event_of(TALLY_EVENT_MAP, 0, address, size);
        break;
    case TraceEntry::SEGMENT_FREE:
        device.sizes.remove_segment(address, size);
        [[fallthrough]];
    case TraceEntry::SEGMENT_UNMAP:
        event = event_of(TALLY_EVENT_UNMAP, 0, address, size);
        break;
    case TraceEntry::OOM:
        if (tally_observer *observer = observer_of(device, entry.device_);
            observer && !is_first_try)
            report_failure(observer, entry);
        return;
    default:
        return;
    }
    if (tally_observer *observer = observer_of(device, entry.device_))
        (void)tally_observer_report(observer, &event);
}

// A snapshot takes the devices in order, but torch_npu files each one's entry under device 0.
size_t index_of(const TraceEntry &entry) {
    static size_t snapshots_taken = 0;
    const bool is_misfiled =
        device_kind == TALLY_KIND_ASCEND && is_starting && entry.action_ == TraceEntry::SNAPSHOT;
    return is_misfiled ? snapshots_taken++ : static_cast<size_t>(entry.device_);
}

void on_entry(const TraceEntry &entry) {
    Device &device = state.devices[index_of(entry)];
    if (C10_LIKELY(device.is_current))
        return take(device, entry);
    const std::lock_guard lock(state.mutex);
    if (device.is_current)
        take(device, entry);
    else if (is_starting && entry.action_ == TraceEntry::SNAPSHOT)
        device.waiting.clear();
    else
        device.waiting.push_back(entry);
}

void tell_earlier(const caching::SegmentInfo &segment) {
    Device &device = state.devices[static_cast<size_t>(segment.device)];
    tally_observer *observer = observer_of(device, segment.device);
    const auto tell = [&](tally_event event) {
        event.flags |= TALLY_EVENT_IS_EARLIER;
        (void)tally_observer_report(observer, &event);
    };
    if (!segment.is_expandable)
        device.sizes.add_segment(segment.address, segment.total_size);
    // The library tells a range's size class by its size.
    const size_t step = segment.is_large ? segment.total_size : small_segment;
    for (size_t offset = 0; offset < segment.total_size; offset += step)
        tell(event_of(TALLY_EVENT_MAP, segment.is_expandable ? 0 : TALLY_EVENT_IS_SEGMENT,
                      segment.address + offset, step));
    uint64_t address = segment.address;
    for (const auto &block : segment.blocks) {
        if (block.active) {
            const c10::MempoolId_t &pool = segment.owner_private_pool_id;
            device.sizes.add_block(address, block.requested_size);
            tell(alloc_event(address, block.size, block.requested_size, segment.stream, pool));
        }
        if (block.active && !block.allocated)
            tell(event_of(TALLY_EVENT_FREE, TALLY_EVENT_IS_PENDING, address, 0));
        address += block.size;
    }
}

// A snapshot leaves an entry in the program's own history, so none is taken without need.
std::vector<caching::SegmentInfo> earlier_segments(auto *allocator, int device_count) {
    for (int index = 0; index < device_count; index++) {
        const auto stats = allocator->getDeviceStats(static_cast<c10::DeviceIndex>(index));
        if (stats.reserved_bytes[0].current != 0)
            return allocator->snapshot().segments;
    }
    return {};
}

void start(auto *allocator, int device_count, size_t padding = 0) {
    state.devices = std::vector<Device>(static_cast<size_t>(device_count));
    for (Device &device : state.devices)
        device.sizes.padding = padding;
    allocator->attachAllocatorTraceTracker(on_entry);
    is_starting = true;
    const auto segments = earlier_segments(allocator, device_count);
    is_starting = false;
    const std::lock_guard lock(state.mutex);
    for (const auto &segment : segments)
        tell_earlier(segment);
    for (Device &device : state.devices) {
        for (const TraceEntry &entry : std::exchange(device.waiting, {}))
            take(device, entry);
        device.is_current = true;
    }
}

} // namespace

// Once, after PyTorch has initialised the GPU. Null, or why its allocator refused.
extern "C" TALLY_API const char *th_torch_observe_gpu(int device_count) {
    static std::string refusal;
    try {
        start(caching::get(), device_count);
        return nullptr;
    } catch (const c10::Error &error) {
        return (refusal = error.what_without_backtrace()).c_str();
    }
}

// No entry says how a pool was made. One with its own allocator has no expandable segments.
extern "C" TALLY_API void th_torch_observe_pool(uint64_t first, uint64_t second, bool no_split) {
    const std::lock_guard lock(state.pools_mutex);
    state.special_pools[{first, second}] = no_split ? Splitting::NEVER : Splitting::IF_WORTHWHILE;
}

extern "C" TALLY_API bool th_torch_is_observed(int index) {
    return static_cast<size_t>(index) < state.devices.size() &&
           state.devices[static_cast<size_t>(index)].observer != nullptr;
}

} // namespace tallyheap::gpu_observer
