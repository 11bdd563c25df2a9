// Tasks for torch_npu's real queue, in place of operators, which need CANN's kernels.
#include <chrono>
#include <cstdint>
#include <functional>
#include <string>
#include <thread>

// As in torch_npu's headers, which take half a minute to read.
namespace at {
struct Tensor {
    Tensor(const Tensor &);
    void *implementation;
};
} // namespace at
namespace at_npu::native {
struct OpCommand {
    static void RunOpApi(const std::string &name, std::function<int()> task, bool synchronizes);
};
at::Tensor allocate_workspace(uint64_t size, void *stream);
} // namespace at_npu::native
namespace c10_npu::NPUCachingAllocator {
void *MallocBlock(size_t size, void *stream, int device);
} // namespace c10_npu::NPUCachingAllocator
extern "C" int aclrtMemsetAsync(void *, size_t, int32_t, size_t, void *);

namespace {
void enqueue(std::function<int()> task) {
    at_npu::native::OpCommand::RunOpApi("test", std::move(task), false);
}
} // namespace

#define EXPORT extern "C" __attribute__((visibility("default")))

// Keeps the later tasks on the host for a while.
EXPORT void hold_queue() {
    enqueue([] { return 0; }); // torch_npu waits for a queue's first task
    enqueue([] {
        std::this_thread::sleep_for(std::chrono::milliseconds(300));
        return 0;
    });
}

EXPORT void queue_fill(void *address, size_t size, int byte, void *stream) {
    enqueue([=] { return aclrtMemsetAsync(address, size, byte, size, stream); });
}

EXPORT void queue_call(int (*function)()) {
    enqueue(function);
}

// Operators do this on the queue's thread when TASK_QUEUE_ENABLE is 2.
EXPORT void take_workspace(uint64_t size, void *stream) {
    at_npu::native::allocate_workspace(size, stream);
}

// TorchAir's graphs get their memory so, from torch_npu's own allocator whichever is installed.
EXPORT int take_engine_block(size_t size, void *stream) {
    try {
        return c10_npu::NPUCachingAllocator::MallocBlock(size, stream, -1) != nullptr ? 1 : 0;
    } catch (const std::exception &) {
        return 0;
    }
}
