// The class that torch_npu calls, and what _torch_npu.py and pluggable.py call.
#include "../torch_stats.h"
#include "shim.h"

#include <torch_npu/csrc/core/npu/NPUFunctions.h>

namespace tallyheap::npu {
namespace {

int current_device() {
    return c10_npu::current_device();
}

// A stream's plain conversion would drain the task queue.
aclrtStream current_stream() {
    return c10_npu::getCurrentNPUStream().stream(false);
}

// Gives null for memory that a tensor has from elsewhere.
void *block_of(const c10::DataPtr &data) {
    return data.get_deleter() == &blocks::release ? data.get_context() : nullptr;
}

void reset_books(int device, tally_status (*reset)(tally_allocator *)) {
    if (devices::is_open(device))
        check(reset(devices::allocator(device)));
}

struct Allocator final : caching::NPUAllocator {
    std::string name() override {
        return "tallyheap";
    }

    void init(int device_count) override {
        native->init(device_count);
        c10::SetAllocator(c10::kPrivateUse1, this);
        engines::follow();
    }

    bool initialized() override {
        return native->initialized();
    }

    // ---- Blocks ----

    c10::DataPtr allocate(size_t size) override {
        return blocks::own(current_device(), raw_alloc(size));
    }

    c10::DataPtr allocate_with_aligned(size_t size, size_t kibibytes) const override {
        const size_t alignment = std::max<size_t>(kibibytes << 10, 1);
        const size_t padded = size == 0 ? 0 : std::max(size, size + alignment);
        void *pointer = blocks::allocate(current_device(), padded, current_stream());
        const size_t excess = reinterpret_cast<uintptr_t>(pointer) % alignment;
        return blocks::own(current_device(), pointer, (alignment - excess) % alignment);
    }

    void *raw_alloc(size_t size) override {
        return size != 0 ? raw_alloc_with_stream(size, current_stream()) : nullptr;
    }

    void *raw_alloc_with_stream(size_t size, aclrtStream stream) override {
        return blocks::allocate(current_device(), size, stream);
    }

    void raw_delete(void *pointer) override {
        blocks::release(pointer);
    }

    c10::DeleterFnPtr raw_deleter() const override {
        return &blocks::release;
    }

    void copy_data(void *target, const void *source, size_t size) const override {
        native->copy_data(target, source, size);
    }

    void *getBaseAllocation(void *pointer, size_t *size) override {
        if (!blocks::is_own(pointer))
            return native->getBaseAllocation(pointer, size);
        const auto address = reinterpret_cast<int64_t>(pointer);
        for (const caching::SegmentInfo &run : snapshot().segments) {
            if (address < run.address || address >= run.address + run.total_size)
                continue;
            if (size != nullptr)
                *size = static_cast<size_t>(run.total_size);
            return reinterpret_cast<void *>(run.address);
        }
        TORCH_CHECK(false, "tallyheap: the device's allocator does not show its segments");
    }

    void attachOutOfMemoryObserver(caching::OutOfMemoryObserver observer) override {
        blocks::add_observer(std::move(observer));
    }

    // ---- Other streams ----

    void recordStream(const c10::DataPtr &data, NPUStream stream) override {
        void *block = block_of(data);
        if (!blocks::as_native(block, [&](auto &own) { native->recordStream(own, stream); }))
            blocks::record_stream(block, stream);
    }

    void eraseStream(const c10::DataPtr &data, NPUStream stream) override {
        void *block = block_of(data);
        if (!blocks::as_native(block, [&](auto &own) { native->eraseStream(own, stream); }))
            blocks::erase_stream(block, stream);
    }

    // Collectives name a block that may have been freed, to end its wait early. The library's
    // blocks all go by one name, and wait for their events.
    void *getBlockPtr(const c10::DataPtr &data) override {
        void *name = data.get() != nullptr ? this : nullptr;
        blocks::as_native(block_of(data), [&](auto &own) { name = native->getBlockPtr(own); });
        return name;
    }

    void recordHcclWorkForBlock(void *name, void *work) override {
        if (name != this && name != nullptr)
            native->recordHcclWorkForBlock(name, work);
    }

    void eraseStreamWithBlockPtr(void *name, NPUStream stream, void *work) override {
        if (name != this)
            native->eraseStreamWithBlockPtr(name, stream, work);
    }

    // ---- The cache and its figures ----

    void emptyCacheImpl(bool checks, bool frees_physical) override {
        const history::Caller caller(caching::RecordContext::ALL);
        try {
            queue::wait(current_device(), [&] { native->emptyCacheImpl(checks, frees_physical); });
            for (const int device : devices::all_open()) {
                devices::empty_cache(device);
                devices::share_limit(device);
            }
            queue::raise_failure();
        } catch (const std::exception &) {
            if (checks)
                throw;
        }
    }

    void emptyCache(bool checks) override {
        emptyCacheImpl(checks, true);
    }

    void emptyCache(MempoolId_t id) override {
        if (id == MempoolId_t{})
            return emptyCache(true);
        queue::wait(current_device(), [&] { native->emptyCache(id); });
        for (const int device : devices::all_open())
            devices::share_limit(device);
    }

    // The pool moves idle memory between addresses by itself.
    void emptyVirtAddrCache(bool checks) override {
        native->emptyVirtAddrCache(checks);
    }

    void FreeDeviceCachedMemory(int device) override {
        queue::wait(device, [&] { native->FreeDeviceCachedMemory(device); });
        devices::empty_cache(device);
    }

    void cacheInfo(int device, size_t *cached, size_t *largest) override {
        native->cacheInfo(device, cached, largest);
        for (const tally_piece &piece : devices::walk(device)) {
            const size_t size = piece.state == TALLY_PIECE_CACHED ? piece.size : 0;
            *cached += size;
            *largest = std::max(*largest, size);
        }
    }

    double getMemoryFraction(int device) override {
        devices::allocator(device);
        return devices::fraction(device);
    }

    void setMemoryFraction(double fraction, int device) override {
        native->setMemoryFraction(fraction, device);
        devices::set_fraction(device, fraction);
    }

    caching::DeviceStats getDeviceStats(int device) override {
        caching::DeviceStats sum;
        sum.max_split_size = native->getDeviceStats(device).max_split_size;
        if (devices::is_open(device)) {
            auto books = TALLY_INIT(tally_torch_stats);
            check(tally_get_torch_stats(devices::allocator(device), &books));
            add_stats(sum, books);
        }
        return sum;
    }

    void resetAccumulatedStats(int device) override {
        native->resetAccumulatedStats(device);
        reset_books(device, tally_reset_cumulative);
    }

    void resetPeakStats(int device) override {
        native->resetPeakStats(device);
        reset_books(device, tally_reset_peaks);
    }

    // ---- History ----

    caching::SnapshotInfo snapshot() override {
        return history::snapshot();
    }

    bool isHistoryEnabled() override {
        return history::is_enabled();
    }

    void recordHistory(bool is_enabled, caching::CreateContextFn gather, size_t most_entries,
                       caching::RecordContext when) override {
        history::configure(is_enabled, gather, most_entries, when);
    }

    void attachAllocatorTraceTracker(caching::AllocatorTraceTracker tracker) override {
        history::add_tracker(std::move(tracker));
    }

    // ---- Pools, which are the native allocator's ----

    void beginAllocateToPool(DeviceIndex device, MempoolId_t id,
                             std::function<bool(aclrtStream)> filter) override {
        routes::begin(device, id, std::move(filter));
    }

    void endAllocateToPool(DeviceIndex device, MempoolId_t id) override {
        routes::end(device, id);
    }

    void createOrIncrefPool(DeviceIndex device, MempoolId_t id,
                            std::shared_ptr<NPUAllocator> source) override {
        native->createOrIncrefPool(device, id, std::move(source));
    }

    void releasePool(DeviceIndex device, MempoolId_t id) override {
        native->releasePool(device, id);
    }

    bool hasCapturesUnderway(DeviceIndex device) override {
        return native->hasCapturesUnderway(device);
    }

    bool checkPoolLiveAllocations(DeviceIndex device, MempoolId_t id,
                                  const std::unordered_set<void *> &expected) override {
        return native->checkPoolLiveAllocations(device, id, expected);
    }

    std::shared_ptr<caching::AllocatorState> getCheckpointState(DeviceIndex device,
                                                                MempoolId_t id) override {
        return native->getCheckpointState(device, id);
    }

    caching::CheckpointDelta
    setCheckpointPoolState(DeviceIndex device,
                           std::shared_ptr<caching::AllocatorState> state) override {
        auto delta = native->setCheckpointPoolState(device, std::move(state));
        blocks::adopt(delta, device);
        return delta;
    }

    // ---- Other processes ----

    caching::ShareableHandle shareIpcHandle(void *pointer) override {
        TORCH_CHECK(!blocks::is_own(pointer),
                    "tallyheap cannot share an NPU tensor with another process. Allocate it inside "
                    "torch.npu.use_mem_pool, or use `tallyheap run --observe`.");
        return native->shareIpcHandle(pointer);
    }

    std::shared_ptr<void> getIpcDevPtr(std::string handle) override {
        return native->getIpcDevPtr(std::move(handle));
    }

    void buildServerMemMapForHccl(int, std::shared_ptr<c10d_npu::HCCLComm>) override {
        TORCH_CHECK(false, "tallyheap cannot register its memory for TORCH_HCCL_ZERO_COPY. Unset "
                           "that, or use `tallyheap run --observe`.");
    }

    // ---- Recovery from a fault ----

    // The faulty addresses are hidden from us, so a fault in the library's memory counts as one
    // outside the pool, which torch_npu does not repair.
    bool checkUceInMemPool(int device) override {
        return native->checkUceInMemPool(device);
    }

    bool checkBlockIsSafe(const c10::DataPtr &data) override {
        bool is_safe = blocks::is_safe(block_of(data));
        blocks::as_native(block_of(data),
                          [&](auto &own) { is_safe = native->checkBlockIsSafe(own); });
        return is_safe;
    }

    void markAllBlockUnsafe(int device) override {
        native->markAllBlockUnsafe(device);
        blocks::mark_all_unsafe(device);
    }

    void updateBlockToSafe(const c10::DataPtr &data) override {
        blocks::mark_safe(block_of(data));
        blocks::as_native(block_of(data), [](auto &own) { native->updateBlockToSafe(own); });
    }

    void cleanEvent() override {
        native->cleanEvent();
    }
};

// The hooks may serve a MemPool instead, and then the native allocator calls them under its lock.
bool hooks_serve_tensors() {
    return caching::get()->name() == "pluggable";
}

} // namespace

// Gives null, or why torch_npu keeps the allocator that it has.
extern "C" TALLY_API const char *th_torch_npu_install() {
    caching::NPUAllocator *current = caching::get();
    if (current->name() != "native")
        return "replaced";
    if (current->initialized())
        return "late";
    native = current;
    adapter = &immortal<Allocator>();
    tally_torch_npu_set_drain(queue::drain);
    caching::allocator.store(adapter);
    return nullptr;
}

extern "C" TALLY_API const char *th_torch_npu_chip() {
    return aclrtGetSocName();
}

// Python calls it once, after torch_npu has started. It gives null, or why the allocator refused.
extern "C" TALLY_API const char *th_torch_npu_observe(int device_count, int padding) {
    static std::string refusal;
    try {
        gpu_observer::start(is_taken_over() ? native : caching::get(), device_count, padding);
        return nullptr;
    } catch (const c10::Error &error) {
        return (refusal = error.what_without_backtrace()).c_str();
    }
}

extern "C" TALLY_API void th_torch_npu_set_restoring(bool is_restoring) {
    gpu_observer::is_restoring = is_restoring;
}

extern "C" TALLY_API bool th_torch_npu_is_in_use(int device) {
    return devices::is_open(device);
}

// A snapshot in Python lists this many segments, and then the operators' workspaces.
extern "C" TALLY_API int64_t th_torch_npu_count_segments() {
    try {
        return static_cast<int64_t>(caching::snapshot().segments.size());
    } catch (const std::exception &) {
        return -1;
    }
}

// Gives the driver's free bytes, or -1 if that cannot be asked now.
extern "C" TALLY_API int64_t th_torch_npu_free_bytes(int device) {
    try {
        const bool may_ask = devices::is_open(device) &&
                             !caching::hasCapturesUnderway(static_cast<DeviceIndex>(device));
        return may_ask ? static_cast<int64_t>(devices::memory(device).first) : -1;
    } catch (const std::exception &) {
        return -1;
    }
}

// ---- The pluggable hooks that need C++ ----

extern "C" TALLY_API int32_t th_torch_npu_drain(int device) {
    return queue::drain(device);
}

extern "C" TALLY_API void *th_torch_npu_alloc(size_t size, int device, aclrtStream stream) {
    if (hooks_serve_tensors())
        return blocks::allocate(device, size, stream);
    void *segment = nullptr;
    queue::inside_native([&] { segment = tally_torch_npu_alloc(size, device, stream); });
    return segment;
}

extern "C" TALLY_API void th_torch_npu_free(void *pointer, size_t size, int device,
                                            aclrtStream stream) {
    if (hooks_serve_tensors())
        blocks::release(pointer);
    else
        tally_torch_npu_free(pointer, size, device, stream);
}

// NOLINTBEGIN(performance-unnecessary-value-param): torch_npu fixes these signatures.
extern "C" TALLY_API void th_torch_npu_record_stream(void *pointer, NPUStream stream) {
    blocks::record_stream(pointer, stream);
}

extern "C" TALLY_API void th_torch_npu_erase_stream(void *pointer, NPUStream stream) {
    blocks::erase_stream(pointer, stream);
}
// NOLINTEND(performance-unnecessary-value-param)

} // namespace tallyheap::npu
