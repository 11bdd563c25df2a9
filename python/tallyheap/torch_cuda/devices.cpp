// Devices, opened only when PyTorch first needs their memory.
#include "shim.h"

#include <tallyheap/events.h>

namespace tallyheap::devices {
namespace {

struct Device {
    std::mutex opening;
    std::atomic<bool> is_open = false;
    std::atomic<uint64_t> pool_number = 0; // 0 if unknown
    std::atomic<double> fraction = 1;
};

struct All {
    std::array<Device, C10_COMPILE_TIME_MAX_GPUS> devices;
    std::atomic<int> count = 0;
};

Device &at(DeviceIndex device) {
    check_index(device);
    return immortal<All>().devices[device];
}

int32_t relieve(void *context, const tally_oom *) noexcept {
    try {
        const bool has_freed = blocks::run_free_callbacks();
        return pools::drain_unused(static_cast<DeviceIndex>(reinterpret_cast<intptr_t>(context))) ||
               has_freed;
    } catch (const std::exception &) {
        return 0; // the caller is about to hear that it is out of memory
    }
}

void learn_pool_number(tally_allocator *pool, Device &state) {
    const auto keep = [](void *context, const tally_event *event) {
        if (event->kind == TALLY_EVENT_OPEN)
            static_cast<Device *>(context)->pool_number = event->pool;
    };
    tally_subscription *subscription = nullptr;
    if (tally_subscribe(pool, keep, &state, &subscription) == TALLY_OK)
        check(tally_unsubscribe(subscription));
}

void apply_fraction(DeviceIndex device, tally_allocator *pool, double fraction) {
    const auto total = static_cast<double>(native->getMemoryInfo(device).second);
    const auto limit = static_cast<uint64_t>(fraction * total);
    check(tally_configure(pool, (fraction < 1 ? c10::str("limit:", limit) : "limit:none").c_str()));
    at(device).fraction = fraction;
}

void open(DeviceIndex device, tally_allocator *pool) {
    Device &state = at(device);
    const std::lock_guard lock(state.opening);
    if (state.is_open)
        return;
    // The first cudaMalloc leaves the context current, and users of the driver's API count on it.
    // The library restores the thread's context, so any call of the runtime's has to do that.
    native->getMemoryInfo(device);
    check(tally_set_pressure_callback(pool, relieve, reinterpret_cast<void *>(intptr_t{device})));
    // FSDP frees gradients of its own streams while the optimizer's kernels are still queued.
    if (const auto status = tally_configure(pool, "follow_default_stream:True");
        status != TALLY_ERROR_UNSUPPORTED)
        check(status);
    learn_pool_number(pool, state);
    if (state.fraction < 1)
        apply_fraction(device, pool, state.fraction);
    state.is_open = true;
}

} // namespace

void init(int count) {
    for (Device &state : immortal<All>().devices)
        state.fraction = caching::CUDAAllocatorConfig::per_process_memory_fraction();
    immortal<All>().count = std::min(count, C10_COMPILE_TIME_MAX_GPUS);
}

bool are_initialized() {
    return immortal<All>().count > 0;
}

void check_index(DeviceIndex device) {
    TORCH_CHECK(device >= 0 && device < immortal<All>().count, "Invalid device argument ",
                static_cast<int>(device), ": did you call init?");
}

tally_allocator *allocator(DeviceIndex device) {
    const bool was_open = at(device).is_open;
    tally_allocator *pool = nullptr;
    check(tally_default_allocator(TALLY_DEVICE(TALLY_KIND_CUDA, device), &pool));
    if (!was_open)
        open(device, pool);
    return pool;
}

bool is_open(DeviceIndex device) {
    return at(device).is_open;
}

std::vector<DeviceIndex> all_open() {
    std::vector<DeviceIndex> found;
    for (int device = 0; device < immortal<All>().count; device++)
        if (is_open(static_cast<DeviceIndex>(device)))
            found.push_back(static_cast<DeviceIndex>(device));
    return found;
}

bool is_own_pool(DeviceIndex device, uint64_t number) {
    if (device >= immortal<All>().count || !is_open(device))
        return false;
    const uint64_t own = at(device).pool_number;
    return own == 0 || own == number;
}

std::vector<tally_piece> walk(DeviceIndex device, tally_private_pool only) {
    std::vector<tally_piece> pieces;
    const auto keep = [](void *context, const tally_piece *piece) noexcept {
        static_cast<std::vector<tally_piece> *>(context)->push_back(*piece);
    };
    if (is_open(device))
        check(tally_heap_walk(allocator(device), only, keep, &pieces));
    return pieces;
}

cudaError_t synchronize(DeviceIndex device) {
    const c10::DeviceGuard guard({c10::kCUDA, device});
    return cudaDeviceSynchronize();
}

double fraction(DeviceIndex device) {
    return at(device).fraction;
}

void set_fraction(DeviceIndex device, double fraction) {
    native->setMemoryFraction(fraction, device); // which also checks both
    apply_fraction(device, allocator(device), fraction);
}

} // namespace tallyheap::devices
