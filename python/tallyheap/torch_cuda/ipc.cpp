// Tensors that cross to another process.
#include "shim.h"

#include <tallyheap/ipc.h>
#include <tallyheap/views.h>

#include <cstring>
#include <shared_mutex>

namespace tallyheap::ipc {
namespace {

// _torch_cuda.py looks for it too. PyTorch's own allocator refuses it as a later version's handle.
constexpr std::string_view handle_prefix = "tallyheap";

// PyTorch's own, for cudaMalloc memory: version 1, which every release reads, and the kind.
constexpr std::string_view plain_prefix = "\1c";

std::atomic<bool> any_shared = false;

// Keeps collect() from running while a tensor is being shared, as a queue does on its own thread.
// Collecting drops PyTorch's file of reference counts, which some releases use without its lock.
struct Sharing : std::shared_mutex {};

void close_import(DeviceIndex device, void *pointer) noexcept {
    try {
        C10_CUDA_CHECK(devices::synchronize(device));
        check(tally_ipc_close(pointer));
    } catch (const c10::Error &error) {
        TORCH_WARN("cannot close a shared tensor: ", error.what_without_backtrace());
    }
}

bool has_segments(DeviceIndex device) {
    auto stats = TALLY_INIT(tally_torch_stats);
    return tally_get_torch_stats(devices::allocator(device), &stats) == TALLY_OK &&
           stats.segment.all.current > 0;
}

// Plain memory gets PyTorch's kind of handle, so that its receiver needs no adapter.
std::optional<caching::ShareableHandle> share_plain(const void *pointer) {
    const auto open = devices::all_open();
    if (std::none_of(open.begin(), open.end(), has_segments))
        return {};
    const auto found = snapshots::find(pointer);
    if (!found || (found->block.flags & TALLY_PIECE_IN_SEGMENT) == 0)
        return {};
    cudaIpcMemHandle_t handle;
    C10_CUDA_CHECK(cudaIpcGetMemHandle(&handle, reinterpret_cast<void *>(found->run_address)));
    return caching::ShareableHandle{
        static_cast<ptrdiff_t>(reinterpret_cast<uint64_t>(pointer) - found->run_address),
        std::string(plain_prefix).append(handle.reserved, sizeof handle.reserved)};
}

} // namespace

caching::ShareableHandle share(void *pointer) {
    any_shared = true;
    if (auto plain = share_plain(pointer))
        return std::move(*plain);
    for (const DeviceIndex device : devices::all_open()) {
        tally_ipc_handle handle;
        const tally_status status = tally_ipc_export(devices::allocator(device), pointer, &handle);
        if (status == TALLY_ERROR_UNKNOWN_POINTER)
            continue;
        check(status);
        return {
            0, std::string(handle_prefix).append(std::begin(handle.bytes), std::end(handle.bytes))};
    }
    return native->shareIpcHandle(pointer);
}

std::shared_ptr<void> open(std::string text) {
    tally_ipc_handle handle;
    if (!text.starts_with(handle_prefix) || text.size() != handle_prefix.size() + sizeof handle)
        return native->getIpcDevPtr(std::move(text));
    std::memcpy(&handle, text.data() + handle_prefix.size(), sizeof handle);
    const DeviceIndex device = c10::cuda::current_device();
    void *pointer = nullptr;
    check(tally_ipc_open(TALLY_DEVICE(TALLY_KIND_CUDA, device), &handle, &pointer));
    return {pointer, [device](void *opened) { close_import(device, opened); }};
}

void collect() {
    if (C10_LIKELY(!any_shared.load(std::memory_order_relaxed)))
        return;
    if (const std::unique_lock lock(immortal<Sharing>(), std::try_to_lock); lock)
        blocks::run_free_callbacks();
}

// Called without Python's lock, which a collection may need for a stack.
extern "C" TALLY_API void th_torch_cuda_begin_sharing() {
    immortal<Sharing>().lock_shared();
}

extern "C" TALLY_API void th_torch_cuda_end_sharing() {
    immortal<Sharing>().unlock_shared();
}

} // namespace tallyheap::ipc
