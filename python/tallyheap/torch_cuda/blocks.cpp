// Allocating, freeing, and other streams' uses.
#include "shim.h"

namespace tallyheap::blocks {
namespace {

struct Followers {
    std::mutex mutex;
    std::array<cudaStream_t, C10_COMPILE_TIME_MAX_GPUS> streams{};
};

// A thread's first cudaMalloc leaves the device's context current, and cuBLAS and users of the
// driver's API count on that. The library restores the thread's context, so this calls the runtime.
void leave_context_current(DeviceIndex device) {
    thread_local bool is_done = false;
    if (C10_UNLIKELY(!std::exchange(is_done, true)))
        native->getMemoryInfo(device);
}

void report(DeviceIndex device, void *pointer, int64_t change) {
    auto stats = TALLY_INIT(tally_stats);
    check(tally_get_stats(devices::allocator(device), &stats));
    c10::reportMemoryUsageToProfiler(pointer, change, stats.allocated.all.current,
                                     stats.committed.all.current, {c10::kCUDA, device});
}

void *conclude(tally_status status, const Request &request, void *pointer) {
    if (status == TALLY_ERROR_OUT_OF_MEMORY)
        return out_of_memory::borrow_or_raise(request);
    if (status == TALLY_ERROR_SIZE_OVERFLOW)
        out_of_memory::raise_for_size(request);
    check(status);
    statistics::note_allocation(request.device);
    if (C10_UNLIKELY(c10::memoryProfilingEnabled()))
        report(request.device, pointer, devices::size_of(request.device, pointer));
    if (const auto *python = c10::impl::GPUTrace::get_trace(); C10_UNLIKELY(python != nullptr))
        (*python)->trace_gpu_memory_allocation(c10::kCUDA, reinterpret_cast<uintptr_t>(pointer));
    return pointer;
}

void *allocate_in(tally_private_pool pool, const Request &request, void *address) {
    const auto &[device, size, stream, id] = request;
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
    return conclude(status, request, pointer);
}

tally_status free_and_report(void *pointer) {
    for (const DeviceIndex device : devices::all_open()) {
        if (const int64_t size = devices::size_of(device, pointer); size != 0) {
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
    const std::lock_guard lock(immortal<Followers>().mutex);
    cudaStream_t &follower = immortal<Followers>().streams.at(device);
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
    leave_context_current(device);
    ipc::collect();
    const auto pool = pools::route(device, stream);
    TORCH_CHECK(address == nullptr || (pool != nullptr && pool->own != 0),
                "tallyheap allocates at a given address only inside a graph's pool or a MemPool "
                "without a custom allocator");
    if (pool == nullptr)
        return allocate_in(0, {device, size, stream, {}}, nullptr);
    const Request request{device, size, stream, pool->id};
    if (pool->own == 0) {
        if (void *pointer = native_pools::allocate(device, size, stream))
            return pointer;
        out_of_memory::raise_for_native_pool(request);
    }
    void *pointer = allocate_in(pool->own, request, address);
    pool->may_have_grown = true;
    return pointer;
}

void *restore(DeviceIndex device, MempoolId_t id, const tally_piece &former) {
    return allocate_in(former.private_pool,
                       {device, former.requested, static_cast<cudaStream_t>(former.stream), id},
                       reinterpret_cast<void *>(former.address));
}

void release(void *pointer) {
    if (pointer == nullptr || native_pools::release(pointer))
        return;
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

void record_stream(const c10::DataPtr &block, c10::cuda::CUDAStream stream) {
    if (block.get() == nullptr || block.get_deleter() != &release)
        return native->recordStream(block, stream); // which ignores all but its own
    if (native_pools::contains(block.get()))
        return native_pools::record_stream(block, stream);
    const DeviceIndex device = block.device().index();
    cudaStream_t handle = stream.stream();
    if (handle == nullptr && stream.device_index() != device)
        handle = follower_of_default_stream(stream.device_index());
    check(tally_declare_use(devices::allocator(device), block.get(), handle));
}

bool run_free_callbacks() {
    bool has_freed = false;
    auto *registry = c10::FreeCudaMemoryCallbacksRegistry();
    for (const auto &name : registry->Keys())
        has_freed |= registry->Create(name)->Execute();
    return has_freed;
}

} // namespace tallyheap::blocks
