// The two operators that make tensors, for a backend that has no kernels of its own yet.
#include <ATen/EmptyTensor.h>
#include <ATen/core/Tensor.h>
#include <torch/library.h>

namespace {

constexpr c10::DispatchKeySet kKeys(c10::DispatchKey::PrivateUse1);

c10::Allocator *allocator_for(std::optional<c10::Device> device, std::optional<bool> is_pinned) {
    TORCH_CHECK_INDEX(!device || device->index() <= 0, "tallyheap: there is no device ", *device);
    TORCH_CHECK(!is_pinned.value_or(false), "Only dense CPU tensors can be pinned");
    return c10::GetAllocator(c10::DeviceType::PrivateUse1);
}

at::Tensor empty(c10::IntArrayRef size, std::optional<c10::ScalarType> type,
                 std::optional<c10::Layout> /*layout*/, std::optional<c10::Device> device,
                 std::optional<bool> is_pinned, std::optional<c10::MemoryFormat> format) {
    return at::detail::empty_generic(size, allocator_for(device, is_pinned), kKeys,
                                     c10::dtype_or_default(type), format);
}

at::Tensor empty_strided(c10::IntArrayRef size, c10::IntArrayRef stride,
                         std::optional<c10::ScalarType> type, std::optional<c10::Layout> /*layout*/,
                         std::optional<c10::Device> device, std::optional<bool> is_pinned) {
    return at::detail::empty_strided_generic(size, stride, allocator_for(device, is_pinned), kKeys,
                                             c10::dtype_or_default(type));
}

} // namespace

// Loading the library registers them.
TORCH_LIBRARY_IMPL(aten, PrivateUse1, library) {
    library.impl("empty.memory_format", &empty);
    library.impl("empty_strided", &empty_strided);
}
