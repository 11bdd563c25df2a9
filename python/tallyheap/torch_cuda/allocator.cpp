// The class that PyTorch calls. Every difference between releases is in this file.
#include "shim.h"

#include <torch/headeronly/version.h>

#define TORCH_SINCE(minor) (TORCH_VERSION_MAJOR > 2 || TORCH_VERSION_MINOR >= (minor))

namespace tallyheap {
namespace {

using caching::RecordContext;
using Filter = std::function<bool(cudaStream_t)>;

#if TORCH_SINCE(11)
using SegmentSource = std::shared_ptr<caching::CUDAAllocator>;
#else
using SegmentSource = caching::CUDAAllocator *;
#endif
// Older releases do not say when a capture begins, and treat every route as one.
constexpr bool marks_captures = TORCH_SINCE(13);

struct Allocator final : caching::CUDAAllocator {
    std::string name() override {
        return settings::are_being_parsed() ? native->name() : "tallyheap";
    }

    void init(int device_count) override {
        settings::read_variables();
        native->init(device_count);
        if (!initialized()) {
            c10::SetAllocator(c10::kCUDA, this, UINT8_MAX);
            history::follow_native();
            statistics::follow_native();
            devices::init(device_count);
            settings::start();
        }
    }

    bool initialized() override {
        return devices::are_initialized();
    }

    // ---- Blocks ----

    c10::DataPtr allocate(size_t size) override {
        if (!is_caching())
            return native->allocate(size);
        const DeviceIndex device = c10::cuda::current_device();
        return blocks::own(device, allocate_now(device, size));
    }

    void *raw_alloc(size_t size) override {
        return is_caching() ? allocate_now(c10::cuda::current_device(), size)
                            : native->raw_alloc(size);
    }

    void *raw_alloc_with_stream(size_t size, cudaStream_t stream) override {
        return is_caching() ? blocks::allocate(c10::cuda::current_device(), size, stream)
                            : native->raw_alloc_with_stream(size, stream);
    }

    void raw_delete(void *pointer) override {
        blocks::release(pointer);
    }

    c10::DeleterFnPtr raw_deleter() const override {
        return is_caching() ? &blocks::release : native->raw_deleter();
    }

    void copy_data(void *target, const void *source, size_t size) const override {
        native->copy_data(target, source, size);
    }

    using CUDAAllocator::recordStream;
    void recordStream(const c10::DataPtr &block, c10::cuda::CUDAStream stream) override {
        blocks::record_stream(block, stream);
    }

    void *getBaseAllocation(void *pointer, size_t *size) override {
        const auto found = snapshots::find(pointer);
        if (!found)
            return native->getBaseAllocation(pointer, size);
        if (size != nullptr)
            *size = found->run_size;
        return reinterpret_cast<void *>(found->run_address);
    }

    void attachOutOfMemoryObserver(caching::OutOfMemoryObserver observer) override {
        out_of_memory::add_observer(std::move(observer));
    }

    // ---- The cache and its figures ----

    void enable(bool is_enabled) override {
        native->enable(is_enabled);
    }

    bool isEnabled() const override {
        return native->isEnabled();
    }

    void emptyCache(MempoolId_t id) override {
        const history::Caller caller(RecordContext::ALL);
        native_pools::empty_cache(id);
        for (const DeviceIndex device : devices::all_open())
            if (id == MempoolId_t{})
                pools::empty_cache(device);
            else
                pools::drain_unused(device, id);
    }

    void cacheInfo(DeviceIndex device, size_t *largest) override {
        const size_t known = *largest != 0 ? *largest : getMemoryInfo(device).first;
        *largest = statistics::largest_request(device, known);
    }

    double getMemoryFraction(DeviceIndex device) override {
        return limits::fraction(device);
    }

    void setMemoryFraction(double fraction, DeviceIndex device) override {
        limits::set_fraction(device, fraction);
    }

    caching::DeviceStats getDeviceStats(DeviceIndex device) override {
        return statistics::read(device);
    }

    void resetAccumulatedStats(DeviceIndex device) override {
        statistics::reset_accumulated(device);
    }

    void resetPeakStats(DeviceIndex device) override {
        statistics::reset_peaks(device);
    }

    std::vector<caching::StreamSegmentSize> getExpandableSegmentSizes(DeviceIndex device) override {
        return snapshots::mapped_sizes(device);
    }

    // ---- Pools ----

    void beginAllocateToPool(DeviceIndex device, MempoolId_t id, Filter filter) override {
        // PyTorch marks a capture only once it has begun, when another thread's wait would ruin it.
        // Its route comes earlier. It is known by its filter, which refuses the caller's stream
        // until that captures.
        const bool is_for_capture =
            !marks_captures || !filter(c10::cuda::getCurrentCUDAStream(device));
        pools::begin_route(device, id, std::move(filter), is_for_capture);
    }

    void endAllocateToPool(DeviceIndex device, MempoolId_t id) override {
        pools::end_route(device, id);
    }

    void createOrIncrefPool(DeviceIndex device, MempoolId_t id, SegmentSource source) override {
        const bool was_native = pools::is_native(device, id);
        pools::retain(device, id);
        if (source != nullptr && !was_native)
            hand_over(device, id, std::move(source));
    }

    void setNoSplit(DeviceIndex device, MempoolId_t id) override {
        if (!pools::is_native(device, id))
            hand_over(device, id, nullptr);
        native->setNoSplit(device, id);
    }

    void releasePool(DeviceIndex device, MempoolId_t id) override {
        pools::release(device, id);
    }

    int getPoolUseCount(DeviceIndex device, MempoolId_t id) override {
        return pools::use_count(device, id);
    }

    std::shared_ptr<caching::AllocatorState> getCheckpointState(DeviceIndex device,
                                                                MempoolId_t id) override {
        return checkpoints::take(device, id);
    }

    caching::CheckpointDelta
    setCheckpointPoolState(DeviceIndex device,
                           std::shared_ptr<caching::AllocatorState> state) override {
        return checkpoints::restore(device, std::move(state));
    }

    bool checkPoolLiveAllocations(DeviceIndex device, MempoolId_t id,
                                  const std::unordered_set<void *> &expected) override {
        return checkpoints::has_exactly(device, id, expected);
    }

    // ---- History ----

    bool isHistoryEnabled() override {
        return native->isHistoryEnabled();
    }

    void recordAnnotation(const std::vector<std::pair<std::string, std::string>> &pairs) override {
        native->recordAnnotation(pairs);
    }

    void pushCompileContext(std::string &context) override {
        native->pushCompileContext(context);
        history::compile_contexts().push_back(context);
    }

    void popCompileContext() override {
        native->popCompileContext();
        if (!history::compile_contexts().empty())
            history::compile_contexts().pop_back();
    }

    void setUserMetadata(const std::string &metadata) override {
        native->setUserMetadata(metadata);
        history::user_metadata() = metadata;
    }

    std::string getUserMetadata() override {
        return history::user_metadata();
    }

    void attachAllocatorTraceTracker(caching::AllocatorTraceTracker tracker) override {
        settings::prepare_for_tracker();
        history::add_tracker(std::move(tracker));
    }

    // ---- Other devices and processes ----

    void enablePeerAccess(DeviceIndex device, DeviceIndex owner) override {
        native->enablePeerAccess(device, owner);
        check(tally_enable_peer_access(TALLY_DEVICE(TALLY_KIND_CUDA, owner),
                                       TALLY_DEVICE(TALLY_KIND_CUDA, device)));
    }

    // Without peer access, only the Peer call can copy mapped memory between devices.
    cudaError_t memcpyAsync(void *target, int target_device, const void *source, int source_device,
                            size_t size, cudaStream_t stream, bool has_peer_access) override {
        return has_peer_access || target_device == source_device
                   ? cudaMemcpyAsync(target, source, size, cudaMemcpyDeviceToDevice, stream)
                   : cudaMemcpyPeerAsync(target, target_device, source, source_device, size,
                                         stream);
    }

    caching::ShareableHandle shareIpcHandle(void *pointer) override {
        return ipc::share(pointer);
    }

    std::shared_ptr<void> getIpcDevPtr(std::string handle) override {
        return ipc::open(std::move(handle));
    }

    // ---- By release ----

#if TORCH_SINCE(11)
    caching::SnapshotInfo snapshot(MempoolId_t id, bool has_traces) override {
        return snapshots::complete(native->snapshot(id, has_traces), id);
    }

    void setUseOnOOM(DeviceIndex device, MempoolId_t id, bool lends) override {
        pools::lend(device, id, lends);
        if (pools::is_native(device, id))
            native->setUseOnOOM(device, id, lends);
    }

    void start_lending(DeviceIndex device, MempoolId_t id) {
        setUseOnOOM(device, id, true);
    }

    void recordHistory(bool is_enabled, caching::CreateContextFn gather, size_t most_entries,
                       RecordContext when, bool clears,
                       const std::vector<std::string> &skipped_names) override {
        std::vector<history::Action> skipped;
        skipped.reserve(skipped_names.size());
        for (const auto &action : skipped_names)
            skipped.push_back(c10::CachingDeviceAllocator::parseTraceEntryAction(action));
        native->recordHistory(is_enabled, history::gather_for_native, most_entries, when, clears,
                              skipped_names);
        history::configure({is_enabled, gather, most_entries, when, std::move(skipped)}, clears);
    }
#else
    caching::SnapshotInfo snapshot(MempoolId_t id) override {
        return snapshots::complete(native->snapshot(id), id);
    }

    void setUseOnOOM(DeviceIndex device, MempoolId_t id) override {
        pools::lend(device, id, true);
        if (pools::is_native(device, id))
            native->setUseOnOOM(device, id);
    }

    void start_lending(DeviceIndex device, MempoolId_t id) {
        setUseOnOOM(device, id);
    }

    void recordHistory(bool is_enabled, caching::CreateContextFn gather, size_t most_entries,
                       RecordContext when, bool clears) override {
        native->recordHistory(is_enabled, history::gather_for_native, most_entries, when, clears);
        history::configure({is_enabled, gather, most_entries, when, {}}, clears);
    }
#endif

#if TORCH_SINCE(12)
    Context getContextForPointer(const void *pointer) override {
        const Context own = history::context_of_block(reinterpret_cast<uint64_t>(pointer));
        return own ? own : native->getContextForPointer(pointer);
    }

    void attachOomRejectionObserver(caching::OomRejectionObserver observer) override {
        native->attachOomRejectionObserver(std::move(observer));
    }
#endif

#if TORCH_SINCE(13)
    void markCaptureBegin(DeviceIndex device) override {
        pools::begin_capture(device);
        native->markCaptureBegin(device);
    }

    void markCaptureEnd(DeviceIndex device) override {
        native->markCaptureEnd(device);
        pools::end_capture(device);
    }

    c10::DataPtr allocateWithAddress(size_t size, void *address) override {
        const DeviceIndex device = c10::cuda::current_device();
        return blocks::own(device, allocate_now(device, size, address));
    }
#endif

#if TORCH_SINCE(14)
    bool supportsUserMetadata() override {
        return true;
    }

    void annotateMemory(const void *pointer, const std::string &metadata) override {
        auto found = snapshots::find(pointer);
        if (!found || found->block.address != reinterpret_cast<uint64_t>(pointer))
            return native->annotateMemory(pointer, metadata);
        const history::Caller caller(RecordContext::ALLOC);
        found->block.size = found->block.requested;
        history::note(history::Action::ANNOTATE, found->device, found->block, metadata);
    }
#endif

#if TORCH_SINCE(16)
    bool isCaptureContext(DeviceIndex device) override {
        return pools::any_capture() && CUDAAllocator::isCaptureContext(device);
    }
#endif

  private:
    static bool is_caching() {
        static const bool is_forbidden = [] {
            const auto value = c10::utils::get_env("PYTORCH_NO_CUDA_MEMORY_CACHING");
            return value.has_value() && value != "0";
        }();
        return !is_forbidden && native->isEnabled();
    }

    static void *allocate_now(DeviceIndex device, size_t size, void *address = nullptr) {
        return blocks::allocate(device, size, c10::cuda::getCurrentCUDAStream(device), address);
    }

    void hand_over(DeviceIndex device, MempoolId_t id, SegmentSource source) {
        native->createOrIncrefPool(device, id, std::move(source));
        if (pools::hand_over(device, id))
            start_lending(device, id);
        native_pools::settle(device);
    }
};

} // namespace
} // namespace tallyheap

// Gives NULL, or why PyTorch keeps the allocator that it has.
extern "C" TALLY_API const char *th_torch_cuda_install() {
    using namespace tallyheap;
    Allocator &ours = immortal<Allocator>();
    caching::CUDAAllocator *current = caching::get();
    if (current == &ours)
        return nullptr;
    if (current->name() == "pluggable")
        return "replaced";
    if (current->name() != "native")
        return "backend";
    if (current->initialized())
        return "late";
    native = current;
    settings::listen();
    caching::allocator.store(&ours);
    // torch.accelerator looks here, where some releases give their own allocator a priority. Until
    // CUDA starts, change_current_allocator must be able to outrank this one as it would that.
    for (int rank = 0; rank <= UINT8_MAX; rank++) {
        c10::SetAllocator(c10::kCUDA, &ours, static_cast<uint8_t>(rank));
        if (c10::GetAllocator(c10::kCUDA) == &ours)
            break;
    }
    return nullptr;
}

extern "C" TALLY_API uint64_t th_torch_cuda_open_devices() {
    uint64_t bits = 0;
    for (const auto device : tallyheap::devices::all_open())
        bits |= uint64_t{1} << device;
    return bits;
}
