// Graph engines such as TorchAir's take blocks from the native allocator, whichever is installed.
// Those are observed like its pools, but their requests never come through the adapter.
#include "shim.h"

#include <torch_npu/csrc/core/npu/NPUFunctions.h>

namespace tallyheap::npu::engines {
namespace {

// The native allocator runs this under its lock before it turns to the driver, and tells no size.
struct MakeRoom final : caching::FreeMemoryCallback {
    bool Execute() override {
        if (!queue::may_wait() || routes::any())
            return false;
        const int device = c10_npu::current_device();
        queue::inside_native([=] {
            if (devices::is_cache_in_the_way(device)) {
                queue::await_mark(device);
                devices::empty_cache(device);
            }
            devices::share_limit(device);
        });
        return false; // its own cache has gained nothing
    }
};

// The adapter's own requests tell the observers only once their last try has failed.
void tell_of_shortage(int64_t device, int64_t size, int64_t, int64_t) {
    if (queue::may_wait())
        blocks::tell_observers(static_cast<int>(device), static_cast<size_t>(size));
}

} // namespace

void follow() {
    auto *registry = caching::FreeNPUMemoryCallbacksRegistry();
    if (registry->Has("tallyheap")) // torch_npu starts again after a start that has failed
        return;
    registry->Register("tallyheap", [] { return std::make_unique<MakeRoom>(); });
    native->attachOutOfMemoryObserver(tell_of_shortage);
}

} // namespace tallyheap::npu::engines
