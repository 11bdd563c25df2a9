// Allocating, freeing, other streams' uses, and running out of memory.
#include "shim.h"

namespace tallyheap::blocks {
namespace {

struct Shared {
    std::mutex mutex;
    std::vector<caching::OutOfMemoryObserver> observers;
    std::array<cudaStream_t, C10_COMPILE_TIME_MAX_GPUS> default_stream_followers{};
    std::unordered_set<void *> native_blocks;
};

std::atomic<bool> has_native_blocks = false;

bool is_native(void *pointer) {
    if (C10_LIKELY(!has_native_blocks))
        return false;
    const std::lock_guard lock(immortal<Shared>().mutex);
    return immortal<Shared>().native_blocks.contains(pointer);
}

[[noreturn]] void throw_out_of_memory(DeviceIndex device, size_t size) {
    const std::string verdict = tally_last_error();
    auto oom = TALLY_INIT(tally_oom);
    check(tally_last_oom(&oom));
    c10::reportOutOfMemoryToProfiler(static_cast<int64_t>(size), oom.allocated_bytes,
                                     oom.committed_bytes, {c10::kCUDA, device});
    std::unique_lock lock(immortal<Shared>().mutex);
    const auto observers = immortal<Shared>().observers;
    lock.unlock();
    const int64_t allowed =
        oom.limit_bytes != TALLY_UNSET ? oom.limit_bytes : oom.device_total_bytes;
    for (const auto &observer : observers)
        observer(device, size, std::max<int64_t>(allowed, 0),
                 std::max<int64_t>(oom.device_free_bytes, 0));
    // Batch-size finders look for the words that PyTorch's own message starts with.
    C10_THROW_ERROR(OutOfMemoryError,
                    c10::str("CUDA out of memory. Tried to allocate ",
                             c10::CachingAllocator::format_size(size), ". tallyheap: ", verdict));
}

void report(DeviceIndex device, void *pointer, int64_t change) {
    auto stats = TALLY_INIT(tally_stats);
    check(tally_get_stats(devices::allocator(device), &stats));
    c10::reportMemoryUsageToProfiler(pointer, change, stats.allocated.all.current,
                                     stats.committed.all.current, {c10::kCUDA, device});
}

// 0 if the block is not on the device.
int64_t size_on(DeviceIndex device, const void *pointer) {
    auto location = TALLY_INIT(tally_location);
    const tally_status status = tally_locate(devices::allocator(device), pointer, &location);
    return status == TALLY_OK ? static_cast<int64_t>(location.block_size) : 0;
}

void *conclude(tally_status status, DeviceIndex device, size_t size, void *pointer) {
    if (status == TALLY_ERROR_OUT_OF_MEMORY)
        throw_out_of_memory(device, size);
    TORCH_CHECK_WITH(OutOfMemoryError, status != TALLY_ERROR_SIZE_OVERFLOW,
                     "CUDA out of memory. tallyheap: ", tally_last_error());
    check(status);
    if (C10_UNLIKELY(c10::memoryProfilingEnabled()))
        report(device, pointer, size_on(device, pointer));
    if (const auto *python = c10::impl::GPUTrace::get_trace(); C10_UNLIKELY(python != nullptr))
        (*python)->trace_gpu_memory_allocation(c10::kCUDA, reinterpret_cast<uintptr_t>(pointer));
    return pointer;
}

void *allocate_in(DeviceIndex device, tally_private_pool pool, size_t size, cudaStream_t stream,
                  void *address) {
    const history::Caller caller(caching::RecordContext::STATE);
    tally_allocator *allocator = devices::allocator(device);
    void *pointer = address;
    tally_status status = TALLY_OK;
    if (pool == 0)
        status =
            tally_default_alloc(TALLY_DEVICE(TALLY_KIND_CUDA, device), size, 0, stream, &pointer);
    else if (address == nullptr)
        status = tally_private_pool_alloc(allocator, pool, size, 0, stream, &pointer);
    else
        status = tally_private_pool_alloc_at(allocator, pool, size, stream, address);
    return conclude(status, device, size, pointer);
}

tally_status free_and_report(void *pointer) {
    for (const DeviceIndex device : devices::all_open()) {
        if (const int64_t size = size_on(device, pointer); size != 0) {
            check(tally_default_free(pointer));
            report(device, pointer, -size);
            return TALLY_OK;
        }
    }
    return tally_default_free(pointer);
}

// Every device's default stream has the same handle. A blocking stream has one of its own, and
// whatever is queued on it follows the default stream's work.
cudaStream_t follower_of_default_stream(DeviceIndex device) {
    const std::lock_guard lock(immortal<Shared>().mutex);
    cudaStream_t &follower = immortal<Shared>().default_stream_followers.at(device);
    if (follower == nullptr) {
        const c10::DeviceGuard guard({c10::kCUDA, device});
        C10_CUDA_CHECK(cudaStreamCreateWithFlags(&follower, cudaStreamDefault));
    }
    return follower;
}

} // namespace

void *allocate(DeviceIndex device, size_t size, cudaStream_t stream, void *address) {
    if (size == 0)
        return nullptr;
    ipc::collect();
    const auto pool = pools::route(device, stream);
    TORCH_CHECK(address == nullptr || (pool != nullptr && pool->own != 0),
                "tallyheap allocates at a given address only inside a graph's pool or a MemPool "
                "without a custom allocator");
    if (pool == nullptr)
        return allocate_in(device, 0, size, stream, nullptr);
    if (pool->own == 0)
        return add_native(native->raw_alloc_with_stream(size, stream));
    void *pointer = allocate_in(device, pool->own, size, stream, address);
    pool->may_have_grown = true;
    return pointer;
}

void *restore(DeviceIndex device, const tally_piece &former) {
    return allocate_in(device, former.private_pool, former.requested,
                       static_cast<cudaStream_t>(former.stream),
                       reinterpret_cast<void *>(former.address));
}

void release(void *pointer) {
    if (pointer == nullptr)
        return;
    if (remove_native(pointer))
        return native->raw_delete(pointer);
    const history::Caller caller(caching::RecordContext::ALL);
    const tally_status status = C10_UNLIKELY(c10::memoryProfilingEnabled())
                                    ? free_and_report(pointer)
                                    : tally_default_free(pointer);
    if (status == TALLY_ERROR_UNKNOWN_POINTER)
        return native->raw_delete(pointer);
    TORCH_CHECK(status != TALLY_ERROR_DOUBLE_FREE, "invalid device pointer: ", tally_last_error());
    if (status != TALLY_OK) { // a destructor is calling, perhaps after the driver has shut down
        TORCH_WARN("tallyheap: a block stays allocated: ", tally_last_error());
    }
    if (const auto *python = c10::impl::GPUTrace::get_trace(); C10_UNLIKELY(python != nullptr))
        (*python)->trace_gpu_memory_deallocation(c10::kCUDA, reinterpret_cast<uintptr_t>(pointer));
}

// The raw interface requires the context to be the data pointer.
c10::DataPtr own(DeviceIndex device, void *pointer) {
    return {pointer, pointer, &release, {c10::kCUDA, device}};
}

void *add_native(void *pointer) {
    const std::lock_guard lock(immortal<Shared>().mutex);
    immortal<Shared>().native_blocks.insert(pointer);
    has_native_blocks = true;
    return pointer;
}

bool remove_native(void *pointer) {
    if (C10_LIKELY(!has_native_blocks))
        return false;
    const std::lock_guard lock(immortal<Shared>().mutex);
    const bool was_native = immortal<Shared>().native_blocks.erase(pointer) != 0;
    has_native_blocks = !immortal<Shared>().native_blocks.empty();
    return was_native;
}

void record_stream(const c10::DataPtr &block, c10::cuda::CUDAStream stream) {
    if (block.get() == nullptr || block.get_deleter() != &release)
        return native->recordStream(block, stream); // which ignores all but its own
    if (is_native(block.get()))                     // no context, so this frees nothing
        return native->recordStream({block.get(), nullptr, native->raw_deleter(), block.device()},
                                    stream);
    const DeviceIndex device = block.device().index();
    cudaStream_t handle = stream.stream();
    if (handle == nullptr && stream.device_index() != device)
        handle = follower_of_default_stream(stream.device_index());
    check(tally_declare_use(devices::allocator(device), block.get(), handle));
}

void add_observer(caching::OutOfMemoryObserver observer) {
    const std::lock_guard lock(immortal<Shared>().mutex);
    immortal<Shared>().observers.push_back(std::move(observer));
}

bool run_free_callbacks() {
    bool has_freed = false;
    auto *registry = c10::FreeCudaMemoryCallbacksRegistry();
    for (const auto &name : registry->Keys())
        has_freed |= registry->Create(name)->Execute();
    return has_freed;
}

} // namespace tallyheap::blocks
