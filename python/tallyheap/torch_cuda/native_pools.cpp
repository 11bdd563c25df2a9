// Blocks of the pools that stay on PyTorch's allocator. Either allocator gives up its cache before
// the other runs out of memory.
#include "shim.h"

#include <c10/util/ScopeExit.h>

namespace tallyheap::native_pools {
namespace {

constexpr size_t largest_small_block = size_t{1} << 20;
// Ends the retries of a request that cannot fit, while another thread keeps allocating.
constexpr int most_retries = 16;

struct Live {
    std::mutex mutex;
    std::unordered_map<void *, DeviceIndex> devices;
    // Kept from the first block. While caching is off, the native allocator names cudaFree instead.
    const c10::DeleterFnPtr deleter = native->raw_deleter();
};

std::atomic<bool> any_live = false;
// A pool's custom allocator may call the library, and so the pressure callback.
thread_local bool is_allocating = false;

void *try_allocate(DeviceIndex device, size_t size, cudaStream_t stream) {
    limits::update_native(device);
    void *pointer = nullptr;
    try {
        const bool was_allocating = std::exchange(is_allocating, true);
        const auto restore = c10::make_scope_exit([=] { is_allocating = was_allocating; });
        pointer = add(device, native->raw_alloc_with_stream(size, stream));
    } catch (const c10::OutOfMemoryError &) {
        pointer = nullptr;
    }
    settle(device);
    return pointer;
}

bool has_free_block(DeviceIndex device, MempoolId_t id, size_t size, cudaStream_t stream) {
    for (const auto &segment : native->snapshot(id).segments) {
        if (segment.device != device || segment.stream != stream ||
            segment.is_large != (size > largest_small_block))
            continue;
        for (const auto &block : segment.blocks)
            if (!block.active && block.size >= size)
                return true;
    }
    return false;
}

int64_t allocations_so_far(DeviceIndex device) {
    return statistics::read(device).allocation[0].allocated;
}

} // namespace

// No lock keeps other threads from the room that this one has made. So a refusal is final only if
// none of them has allocated meanwhile.
void *allocate(DeviceIndex device, size_t size, cudaStream_t stream) {
    if (void *pointer = try_allocate(device, size, stream))
        return pointer;
    for (int retry = 0; retry < most_retries; retry++) {
        const int64_t before = allocations_so_far(device);
        if (!pools::empty_cache(device))
            break;
        if (void *pointer = try_allocate(device, size, stream))
            return pointer;
        if (allocations_so_far(device) == before)
            break;
    }
    return nullptr;
}

// Outside any route, the native allocator turns to its lenders once it cannot grow.
void *borrow(DeviceIndex device, size_t size, cudaStream_t stream) {
    for (const MempoolId_t &id : pools::native_lenders(device))
        if (has_free_block(device, id, size, stream))
            return try_allocate(device, size, stream);
    return nullptr;
}

bool release(void *pointer) {
    const auto device = remove(pointer);
    if (device) {
        immortal<Live>().deleter(pointer);
        settle(*device);
    }
    return device.has_value();
}

void *add(DeviceIndex device, void *pointer) {
    const std::lock_guard lock(immortal<Live>().mutex);
    immortal<Live>().devices[pointer] = device;
    any_live = true;
    return pointer;
}

std::optional<DeviceIndex> remove(void *pointer) {
    if (C10_LIKELY(!any_live))
        return {};
    const std::lock_guard lock(immortal<Live>().mutex);
    const auto entry = immortal<Live>().devices.extract(pointer);
    any_live = !immortal<Live>().devices.empty();
    return entry ? std::optional(entry.mapped()) : std::nullopt;
}

bool contains(void *pointer) {
    if (C10_LIKELY(!any_live))
        return false;
    const std::lock_guard lock(immortal<Live>().mutex);
    return immortal<Live>().devices.contains(pointer);
}

void record_stream(const c10::DataPtr &block, c10::cuda::CUDAStream stream) {
    // With no context, this frees nothing.
    native->recordStream({block.get(), nullptr, immortal<Live>().deleter, block.device()}, stream);
}

void settle(DeviceIndex device) {
    statistics::read_native(device);
    limits::update_pool(device);
}

void empty_cache(MempoolId_t id) {
    // A stack takes Python's lock, which a thread may hold while it waits to begin a capture.
    history::with_stack_in_hand([&] { pools::outside_captures([&] { native->emptyCache(id); }); });
    for (const DeviceIndex device : devices::all_open())
        if (statistics::native_bytes(device).all() > 0)
            settle(device);
}

// This counts releases and not bytes held, since another thread may have just emptied the pools, or
// filled them again.
bool give_back(DeviceIndex device) {
    thread_local std::array<uint64_t, C10_COMPILE_TIME_MAX_GPUS> releases_seen{};
    if (is_allocating)
        return false;
    if (statistics::native_bytes(device).all() > 0)
        empty_cache({});
    const uint64_t releases = statistics::native_releases(device);
    if (std::exchange(releases_seen.at(device), releases) == releases)
        return false;
    settle(device);
    return true;
}

} // namespace tallyheap::native_pools
