// Watches PyTorch's CPU allocator. That has no hook but the profiler's, which serves one user and
// one thread, so this passes each call on to it unchanged.
#include <tallyheap/events.h>

#include <c10/core/CPUAllocator.h>

namespace tallyheap::cpu_observer {
namespace {

tally_observer *observer = nullptr;
c10::Allocator *observed = nullptr;
c10::DeleterFnPtr observed_deleter = nullptr;

void report(uint32_t kind, const void *pointer, size_t size) {
    auto event = TALLY_INIT(tally_event);
    event.kind = kind;
    event.address = reinterpret_cast<uintptr_t>(pointer);
    event.size = event.requested = size;
    // A raw block may be older than the observer, and is then unknown to it.
    (void)tally_observer_report(observer, &event);
}

void release(void *pointer) {
    if (pointer != nullptr)
        report(TALLY_EVENT_FREE, pointer, 0);
    observed_deleter(pointer);
}

struct Allocator final : c10::Allocator {
    c10::DataPtr allocate(size_t size) override {
        c10::DataPtr block;
        try {
            block = observed->allocate(size);
        } catch (const c10::Error &) {
            report(TALLY_EVENT_OOM, nullptr, size);
            throw;
        }
        if (block.compare_exchange_deleter(observed_deleter, &release) && block.get() != nullptr)
            report(TALLY_EVENT_ALLOC, block.get(), size);
        return block;
    }

    c10::DeleterFnPtr raw_deleter() const override {
        return &release;
    }

    void copy_data(void *destination, const void *source, size_t size) const override {
        observed->copy_data(destination, source, size);
    }
};

} // namespace

// Null if the allocator in place frees by more than the pointer, or has a higher priority.
extern "C" TALLY_API void *th_torch_observe(tally_observer *given) {
    // Never destroyed: tensors are still freed while static destructors run.
    static auto *const allocator = new Allocator;
    observer = given;
    observed = c10::GetCPUAllocator();
    observed_deleter = observed->raw_deleter();
    if (observed_deleter != nullptr)
        c10::SetCPUAllocator(allocator);
    return c10::GetCPUAllocator() == allocator ? c10::GetCPUAllocator() : nullptr;
}

} // namespace tallyheap::cpu_observer
