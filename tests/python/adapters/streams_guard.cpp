// What a backend's author brings: a device guard, here with two devices. A stream's id is its
// handle.
#include <c10/core/CachingDeviceAllocator.h>
#include <c10/core/StorageImpl.h>
#include <c10/core/impl/DeviceGuardImplInterface.h>

#include <array>

namespace {

constexpr auto kType = c10::DeviceType::PrivateUse1;

thread_local c10::DeviceIndex current_device;
thread_local c10::StreamId current_stream;
bool tells_handles;

c10::Stream stream_of(c10::Device device, c10::StreamId id) {
    return c10::Stream(c10::Stream::UNSAFE, device, id);
}

struct Guard final : c10::impl::NoOpDeviceGuardImpl<kType> {
    c10::Device getDevice() const override {
        return {kType, current_device};
    }
    c10::Device exchangeDevice(c10::Device device) const override {
        return {kType, std::exchange(current_device, device.index())};
    }
    void setDevice(c10::Device device) const override {
        current_device = device.index();
    }
    void uncheckedSetDevice(c10::Device device) const noexcept override {
        current_device = device.index();
    }
    c10::Stream getStream(c10::Device device) const noexcept override {
        return stream_of(device, current_stream);
    }
    c10::DeviceIndex deviceCount() const noexcept override {
        return 2;
    }
    // Not marked as an override, since PyTorch 2.10 has no such method.
    void *getStreamNativeHandle(const c10::Stream stream) const { // NOLINT
        TORCH_CHECK(tells_handles, "this guard has no native handles");
        return reinterpret_cast<void *>(stream.id()); // NOLINT(performance-no-int-to-ptr)
    }
};

} // namespace

extern "C" {

void register_guard(bool has_native_handles) {
    static const Guard guard;
    tells_handles = has_native_handles;
    c10::impl::DeviceGuardImplRegistrar(kType, &guard);
}

void use_stream(int64_t id) {
    current_stream = id;
}

void record_stream(const c10::StorageImpl *storage, int64_t id) {
    c10::getDeviceAllocator(kType)->recordStream(storage->data_ptr(),
                                                 stream_of(storage->device(), id));
}

void copy_data(void *target, const void *source, size_t size) {
    c10::GetAllocator(kType)->copy_data(target, source, size);
}

int64_t handle_of(int32_t /*device*/, int64_t id) {
    return id;
}
}
