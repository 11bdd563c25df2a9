// Devices, opened only when torch_npu first needs their memory, and their limits.
#include "shim.h"

namespace tallyheap::npu::devices {
namespace {

struct Device {
    std::atomic<tally_allocator *> latest = nullptr; // an override may come at any time
    std::atomic<bool> knows_fraction = false;
    std::atomic<double> fraction = 1;
    std::atomic<int64_t> total = 0;
    std::atomic<int64_t> configured_limit = TALLY_UNSET; // set once there has been a fraction
};

Device &at(int device) {
    TORCH_CHECK(device >= 0 && device < most_devices, "Invalid device argument ", device);
    return immortal<std::array<Device, most_devices>>()[static_cast<size_t>(device)];
}

tally_xla_stats own_figures(int device) {
    tally_xla_stats figures{};
    check(tally_get_xla_stats(allocator(device), &figures));
    return figures;
}

// torch_npu gives up its workspaces and its unused pools before it runs out of memory.
int32_t relieve(void *context, const tally_oom *) {
    const auto device = static_cast<int>(reinterpret_cast<intptr_t>(context));
    bool has_freed = false;
    if (routes::any())
        return 0;
    queue::wait(device, [&] {
        has_freed = blocks::collect_lent(true);
        if (!is_taken_over())
            return;
        const size_t before = memory(device).first;
        native->FreeDeviceCachedMemory(device);
        has_freed |= memory(device).first > before;
        share_limit(device);
    });
    return has_freed ? 1 : 0;
}

void allow_unsupported(tally_status status) {
    check(status != TALLY_ERROR_UNSUPPORTED ? status : TALLY_OK);
}

// Only the native allocator knows the fraction in PYTORCH_NPU_ALLOC_CONF. It is not asked before
// the device is used, since that makes a context.
void inherit_fraction(int device) {
    if (!is_taken_over() || at(device).knows_fraction.exchange(true))
        return;
    const c10::DeviceGuard guard(device_of(device));
    if (const double configured = native->getMemoryFraction(device); configured < 1)
        set_fraction(device, configured);
}

} // namespace

tally_allocator *allocator(int device) {
    Device &state = at(device);
    tally_allocator *pool = nullptr;
    check(tally_default_allocator(TALLY_DEVICE(TALLY_KIND_ASCEND, device), &pool));
    if (C10_UNLIKELY(state.latest != pool)) {
        check(tally_torch_npu_allocator(device, &pool));
        void *context = reinterpret_cast<void *>(intptr_t{device});
        allow_unsupported(tally_set_pressure_callback(pool, relieve, context));
        state.latest = pool;
        inherit_fraction(device);
    }
    return pool;
}

bool is_open(int device) {
    return device >= 0 && device < most_devices &&
           (at(device).latest != nullptr || gpu_observer::th_torch_is_observed(device));
}

std::vector<int> all_open() {
    std::vector<int> found;
    for (int device = 0; device < most_devices; device++)
        if (is_open(device))
            found.push_back(device);
    return found;
}

std::vector<tally_piece> walk(int device) {
    std::vector<tally_piece> pieces;
    if (tally_allocator *pool = at(device).latest)
        allow_unsupported(walk_heap(pool, 0, pieces));
    return pieces;
}

std::pair<size_t, size_t> memory(int device) {
    const c10::DeviceGuard guard(device_of(device));
    c10_npu::getCurrentNPUStream(); // makes the context, where torch_npu does that lazily
    size_t device_free = 0, total = 0;
    const aclError code = aclrtGetMemInfo(ACL_HBM_MEM, &device_free, &total);
    TORCH_CHECK(code == ACL_SUCCESS, "aclrtGetMemInfo failed with ", code);
    return {device_free, total};
}

bool is_cache_in_the_way(int device) {
    const tally_xla_stats own = own_figures(device);
    if (own.pool_bytes == TALLY_UNSET || own.bytes_in_use == TALLY_UNSET)
        return false;
    auto room = static_cast<int64_t>(memory(device).first);
    if (fraction(device) < 1)
        room = std::min(room, own.bytes_limit - own.pool_bytes);
    return own.pool_bytes - own.bytes_in_use > room;
}

double fraction(int device) {
    return at(device).fraction;
}

void set_fraction(int device, double fraction) {
    TORCH_CHECK(fraction >= 0 && fraction <= 1, "invalid fraction: ", fraction);
    Device &state = at(device);
    state.knows_fraction = true;
    state.total = static_cast<int64_t>(memory(device).second);
    if (state.configured_limit == TALLY_UNSET) {
        const int64_t limit = own_figures(device).bytes_limit;
        state.configured_limit = limit != TALLY_UNSET ? limit : state.total.load();
    }
    state.fraction = fraction;
    share_limit(device);
}

void share_limit(int device) {
    const Device &state = at(device);
    if (C10_LIKELY(state.configured_limit == TALLY_UNSET))
        return;
    const auto total = static_cast<double>(state.total);
    const auto allowed = static_cast<int64_t>(state.fraction * total);
    const int64_t theirs = native->getDeviceStats(device).reserved_bytes[0].current;
    const int64_t limit = std::clamp<int64_t>(allowed - theirs, 0, state.configured_limit);
    allow_unsupported(tally_configure(allocator(device), c10::str("limit:", limit).c_str()));
    const int64_t left = allowed - std::max<int64_t>(own_figures(device).pool_bytes, 0);
    const c10::DeviceGuard guard(device_of(device)); // the call changes the current device
    native->setMemoryFraction(static_cast<double>(std::max<int64_t>(left, 0)) / total, device);
}

void empty_cache(int device) {
    queue::wait(device, [] { blocks::collect_lent(true); });
    const tally_status status = tally_trim(allocator(device));
    queue::raise_failure();
    check(status);
}

} // namespace tallyheap::npu::devices
