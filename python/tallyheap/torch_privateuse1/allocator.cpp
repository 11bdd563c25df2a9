// PyTorch's PrivateUse1 allocator over the default allocators of some tallyheap devices.
#include "../torch_stats.h"

#include <tallyheap/backend.h>

#include <c10/core/impl/DeviceGuardImplInterface.h>

#include <atomic>
#include <cstring>
#include <vector>

namespace {

constexpr auto kType = c10::DeviceType::PrivateUse1;

using StreamHandle = tally_stream (*)(int32_t device, int64_t stream_id);

void check(tally_status status) {
    TORCH_CHECK_WITH(OutOfMemoryError, status != TALLY_ERROR_OUT_OF_MEMORY,
                     "tallyheap: ", tally_last_error());
    TORCH_CHECK(status == TALLY_OK, "tallyheap: ", tally_last_error());
}

void release(void *pointer) {
    if (tally_default_free(pointer) != TALLY_OK) {
        TORCH_WARN("tallyheap: cannot free a block: ", tally_last_error());
    }
}

// PyTorch 2.10 has no native handles.
template <typename Stream> std::optional<tally_stream> native_handle(const Stream &stream) {
    if constexpr (requires { stream.native_handle(); }) {
        // Only an exception tells that the device guard lacks them, and that is too slow to repeat.
        static std::atomic<bool> is_lacking;
        try {
            if (!is_lacking)
                return stream.native_handle();
        } catch (const c10::Error &) {
            if (stream.id() != 0)
                throw;
            is_lacking = true;
        }
    }
    return std::nullopt;
}

class Allocator final : public c10::DeviceAllocator {
  public:
    Allocator(std::vector<tally_device> devices, StreamHandle stream_handle)
        : devices_(std::move(devices)), latest_(devices_.size()), stream_handle_(stream_handle) {}

    c10::DataPtr allocate(size_t size) override {
        const c10::Stream stream = current_stream();
        const tally_device device = device_at(stream.device_index());
        expect_undeclared_uses(stream.device_index());
        void *pointer = nullptr;
        check(tally_default_alloc(device, size, 0, handle_of(stream), &pointer));
        return {pointer, pointer, &release, stream.device()};
    }

    c10::DeleterFnPtr raw_deleter() const override {
        return &release;
    }

    // For copy on write.
    void copy_data(void *target, const void *source, size_t size) const override {
        const c10::Stream stream = current_stream();
        const tally_device device = device_at(stream.device_index());
        const tally_backend backend = backend_of(device);
        if (device == TALLY_CPU)
            return default_copy_data(target, source, size);
        TORCH_CHECK_NOT_IMPLEMENTED(
            backend.copy != nullptr && (backend.flags & TALLY_BACKEND_HANDLES) == 0,
            "tallyheap: the backend ", backend.name, " cannot copy between addresses");
        check(backend.copy(backend.context, handle_of(stream), reinterpret_cast<uintptr_t>(target),
                           reinterpret_cast<uintptr_t>(source), size));
    }

    bool initialized() override {
        return true;
    }

    void emptyCache(c10::MempoolId_t pool) override {
        // There are no graph pools here, so a request to empty one has nothing to do.
        for (size_t i = 0; i < devices_.size() && pool == c10::MempoolId_t{0, 0}; i++)
            check(tally_trim(allocator_at(static_cast<c10::DeviceIndex>(i))));
    }

    void recordStream(const c10::DataPtr &data, c10::Stream stream) override {
        if (data.get() != nullptr && data.get_deleter() == &release)
            check(tally_declare_use(allocator_at(data.device().index()), data.get(),
                                    handle_of(stream)));
    }

    c10::CachingDeviceAllocator::DeviceStats getDeviceStats(c10::DeviceIndex index) override {
        tally_torch_stats stats = TALLY_INIT(tally_torch_stats);
        check(tally_get_torch_stats(allocator_at(index), &stats));
        c10::CachingDeviceAllocator::DeviceStats theirs;
        tallyheap::add_stats(theirs, stats);
        theirs.max_split_size = stats.max_split_size;
        return theirs;
    }

    void resetAccumulatedStats(c10::DeviceIndex index) override {
        check(tally_reset_cumulative(allocator_at(index)));
    }

    void resetPeakStats(c10::DeviceIndex index) override {
        check(tally_reset_peaks(allocator_at(index)));
    }

    std::pair<size_t, size_t> getMemoryInfo(c10::DeviceIndex index) override {
        const tally_backend backend = backend_of(device_at(index));
        int64_t free_bytes = TALLY_UNSET;
        int64_t total = TALLY_UNSET;
        if (backend.memory_info != nullptr)
            check(backend.memory_info(backend.context, &free_bytes, &total));
        TORCH_CHECK_NOT_IMPLEMENTED(free_bytes != TALLY_UNSET && total != TALLY_UNSET,
                                    "tallyheap: the backend ", backend.name,
                                    " does not tell how much memory it has");
        return {free_bytes, total};
    }

  private:
    static c10::Stream current_stream() {
        const auto *guard = c10::impl::getDeviceGuardImpl(kType);
        return guard->getStream(guard->getDevice());
    }

    static tally_backend backend_of(tally_device device) {
        tally_backend backend = TALLY_INIT(tally_backend);
        check(tally_device_get_backend(device, &backend));
        return backend;
    }

    tally_device device_at(c10::DeviceIndex index) const {
        TORCH_CHECK_INDEX(index >= 0 && static_cast<size_t>(index) < devices_.size(),
                          "tallyheap: there is no device ", static_cast<int>(index), ", as ",
                          devices_.size(), " were installed");
        return devices_[static_cast<size_t>(index)];
    }

    tally_allocator *allocator_at(c10::DeviceIndex index) const {
        tally_allocator *allocator = nullptr;
        check(tally_default_allocator(device_at(index), &allocator));
        return allocator;
    }

    // An override may come at any time, and may have no options.
    void expect_undeclared_uses(c10::DeviceIndex index) {
        tally_allocator *allocator = allocator_at(index);
        std::atomic<tally_allocator *> &latest = latest_[static_cast<size_t>(index)];
        if (latest == allocator)
            return;
        if (const auto status = tally_configure(allocator, "undeclared_uses:True");
            status != TALLY_ERROR_UNSUPPORTED)
            check(status);
        latest = allocator;
    }

    tally_stream handle_of(const c10::Stream &stream) const {
        if (stream_handle_ != nullptr)
            return stream_handle_(stream.device_index(), stream.id());
        if (const auto handle = native_handle(stream))
            return *handle;
        TORCH_CHECK(stream.id() == 0 || (backend_of(device_at(stream.device_index())).flags &
                                         TALLY_BACKEND_SYNCHRONOUS) != 0,
                    "tallyheap: the driver's handle for ", stream,
                    " is not known. Pass stream_handle to tallyheap.privateuse1.install.");
        return nullptr;
    }

    const std::vector<tally_device> devices_;
    std::vector<std::atomic<tally_allocator *>> latest_;
    const StreamHandle stream_handle_;
};

} // namespace

// False if an allocator of higher priority holds the place.
extern "C" TALLY_API bool th_privateuse1_install(const tally_device *devices, size_t count,
                                                 StreamHandle stream_handle) {
    // Never destroyed: tensors are still freed while static destructors run.
    static Allocator *allocator;
    allocator = new Allocator({devices, devices + count}, stream_handle);
    c10::SetAllocator(kType, allocator);
    return c10::GetAllocator(kType) == allocator;
}
