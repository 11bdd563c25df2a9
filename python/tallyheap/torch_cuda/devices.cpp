// Devices, opened only when PyTorch first needs their memory.
#include "shim.h"

#include <tallyheap/events.h>

namespace tallyheap::devices {
namespace {

struct Device {
    std::atomic<bool> is_open = false;
    std::atomic<tally_allocator *> latest = nullptr; // an override may come at any time
    std::atomic<uint64_t> pool_number = 0;           // 0 if unknown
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
        const auto device = static_cast<DeviceIndex>(reinterpret_cast<intptr_t>(context));
        bool has_freed = blocks::run_free_callbacks();
        has_freed |= pools::drain_unused(device);
        return native_pools::give_back(device) || has_freed;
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

// Takes no lock, since a new option may wait for the device. Threads that race repeat its steps.
void open(DeviceIndex device, tally_allocator *pool) {
    check(tally_set_pressure_callback(pool, relieve, reinterpret_cast<void *>(intptr_t{device})));
    settings::apply(pool);
    learn_pool_number(pool, at(device));
    const size_t total = native->getMemoryInfo(device).second;
    limits::open(device, pool, total);
    statistics::open(device, total);
    at(device).is_open = true;
}

} // namespace

void init(int count) {
    immortal<All>().count = std::min(count, C10_COMPILE_TIME_MAX_GPUS);
    limits::init(immortal<All>().count);
}

bool are_initialized() {
    return immortal<All>().count > 0;
}

void check_index(DeviceIndex device) {
    TORCH_CHECK(device >= 0 && device < immortal<All>().count, "Invalid device argument ",
                static_cast<int>(device), ": did you call init?");
}

tally_allocator *allocator(DeviceIndex device) {
    Device &state = at(device);
    tally_allocator *pool = nullptr;
    check(tally_default_allocator(TALLY_DEVICE(TALLY_KIND_CUDA, device), &pool));
    if (C10_UNLIKELY(state.latest != pool)) {
        check(configure(pool, "undeclared_uses:True"));
        state.latest = pool;
    }
    if (C10_UNLIKELY(!state.is_open))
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
    if (is_open(device))
        check(walk_heap(allocator(device), only, pieces));
    return pieces;
}

cudaError_t synchronize(DeviceIndex device) {
    const c10::DeviceGuard guard({c10::kCUDA, device});
    return cudaDeviceSynchronize();
}

int64_t size_of(DeviceIndex device, const void *pointer) {
    auto location = TALLY_INIT(tally_location);
    const tally_status status = tally_locate(allocator(device), pointer, &location);
    return status == TALLY_OK ? static_cast<int64_t>(location.block_size) : 0;
}

tally_status configure(tally_allocator *pool, const char *options) {
    const tally_status status = tally_configure(pool, options);
    return status != TALLY_ERROR_UNSUPPORTED ? status : TALLY_OK;
}

} // namespace tallyheap::devices
