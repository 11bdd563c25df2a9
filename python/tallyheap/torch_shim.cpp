// PyTorch's CPU allocator over the front door. c10::Allocator changes between releases, so this
// file ships as source and is compiled against the installed PyTorch.
#include <tallyheap/tallyheap.h>

#include <c10/core/CPUAllocator.h>
#include <c10/core/alignment.h>

namespace {

c10::DeleterFnPtr replaced_deleter = nullptr;

void release(void *pointer) {
    if (pointer == nullptr)
        return;
    c10::profiledCPUMemoryReporter().Delete(pointer);
    // A raw block carries no deleter: oneDNN frees it through whichever allocator is current by
    // then.
    if (tally_default_free(pointer) == TALLY_ERROR_UNKNOWN_POINTER && replaced_deleter != nullptr)
        replaced_deleter(pointer);
}

[[noreturn]] void throw_failure(tally_status status, size_t size) {
    const std::string reason = tally_last_error();
    TORCH_CHECK(status == TALLY_ERROR_OUT_OF_MEMORY || status == TALLY_ERROR_SIZE_OVERFLOW,
                "tallyheap: ", reason);
    c10::profiledCPUMemoryReporter().OutOfMemory(size);
    // Batch-size finders recognise a full host by the words that PyTorch's own allocator starts
    // with.
    C10_THROW_ERROR(OutOfMemoryError,
                    "DefaultCPUAllocator: can't allocate memory: tallyheap: " + reason);
}

struct HostAllocator final : c10::Allocator {
    c10::DataPtr allocate(size_t size) override {
        void *pointer = nullptr;
        const tally_status status =
            tally_default_alloc(TALLY_CPU, size, c10::gAlignment, nullptr, &pointer);
        if (status != TALLY_OK)
            throw_failure(status, size);
        c10::profiledCPUMemoryReporter().New(pointer, size);
        // The raw interface requires the context to be the data pointer.
        return {pointer, pointer, &release, c10::Device(c10::DeviceType::CPU)};
    }

    c10::DeleterFnPtr raw_deleter() const override {
        return &release;
    }

    void copy_data(void *destination, const void *source, size_t size) const override {
        default_copy_data(destination, source, size);
    }
};

} // namespace

// Null if an allocator of higher priority holds the place.
extern "C" TALLY_API void *th_torch_install() {
    // Never destroyed: tensors are still freed while static destructors run.
    static auto *const allocator = new HostAllocator;
    c10::Allocator *current = c10::GetCPUAllocator();
    if (current != allocator) {
        replaced_deleter = current->raw_deleter();
        c10::SetCPUAllocator(allocator);
    }
    return c10::GetCPUAllocator() == allocator ? c10::GetCPUAllocator() : nullptr;
}
