// The GPU check's work on a real device, through the CUDA runtime, as a framework would queue it.
#include "work.h"

#include <cuda_runtime.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>

#define CUDA(call) require_success(call, #call)

namespace {

constexpr unsigned BLOCKS = 256, THREADS = 256;
// Few enough that a primary grid and its dependent fit on a slice of a card together.
constexpr unsigned PAIRED_BLOCKS = 16;
constexpr uint64_t MILLISECOND = 1'000'000, STALL = 1000 * MILLISECOND;

// In pinned memory, so that the host can talk to a running kernel without a driver call.
struct signals {
    volatile unsigned releases, has_begun;
};

struct block_list {
    pattern items[MOST_PRIMARY_BLOCKS];
    size_t count;
};

signals *shared;
unsigned multiprocessors;

__device__ comparisons counts;
__device__ unsigned dependents_arrived, primaries_overlapped;

void require_success(cudaError_t code, const char *call) {
    if (code != cudaSuccess) {
        std::printf("failed   %s: %s\n", call, cudaGetErrorString(code));
        std::exit(1);
    }
}

cudaStream_t as_stream(void *handle) {
    return static_cast<cudaStream_t>(handle);
}

__device__ uint64_t nanoseconds() {
    uint64_t now = 0;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
    return now;
}

__device__ void write_share(pattern target) {
    const size_t stride = size_t{gridDim.x} * THREADS;
    for (size_t i = blockIdx.x * THREADS + threadIdx.x; i < target.words; i += stride)
        target.start[i] = target.seed * PATTERN_STRIDE + static_cast<uint32_t>(i);
}

__device__ void compare_share(pattern expected) {
    const size_t first = blockIdx.x * THREADS + threadIdx.x, stride = size_t{gridDim.x} * THREADS;
    unsigned long long wrong = 0;
    for (size_t i = first; i < expected.words; i += stride)
        wrong += expected.start[i] != expected.seed * PATTERN_STRIDE + static_cast<uint32_t>(i);
    if (wrong > 0)
        atomicAdd(&counts.wrong_words, wrong);
    if (first == 0)
        atomicAdd(&counts.blocks, 1ULL);
}

__global__ void write_words(pattern target) {
    write_share(target);
}

__global__ void compare_words(pattern expected) {
    compare_share(expected);
}

__global__ void stay_busy(pattern scratch, uint64_t duration, signals *host, unsigned releases) {
    const uint64_t start = nanoseconds();
    const bool is_leader = threadIdx.x == 0;
    if (is_leader && blockIdx.x == 0 && scratch.words > 0) {
        host->has_begun = 1;
        __threadfence_system();
    }
    do {
        write_share(scratch);
        scratch.seed++;
    } while (__syncthreads_or(is_leader && host->releases == releases &&
                              nanoseconds() - start < duration));
}

__global__ void primary(block_list blocks, uint64_t patience) {
#if __CUDA_ARCH__ >= 900
    cudaTriggerProgrammaticLaunchCompletion();
#endif
    if (threadIdx.x == 0) {
        const uint64_t start = nanoseconds();
        bool has_company = false;
        while (!has_company && nanoseconds() - start < patience)
            has_company = atomicAdd(&dependents_arrived, 0U) == PAIRED_BLOCKS;
        atomicAdd(&primaries_overlapped, has_company ? 1U : 0U);
        __threadfence();
    }
    __syncthreads();
    for (size_t i = 0; i < blocks.count; i++) {
        const pattern block = blocks.items[i];
        compare_share(block);
        write_share(pattern{block.start, block.words, ~block.seed});
    }
}

__global__ void dependent(pattern target, bool synchronize) {
    if (!synchronize) {
        write_share(target);
        __threadfence();
    }
    __syncthreads();
    if (threadIdx.x == 0)
        atomicAdd(&dependents_arrived, 1U);
#if __CUDA_ARCH__ >= 900
    cudaGridDependencySynchronize();
#endif
    if (synchronize)
        write_share(target);
}

// Gives the old value. Nothing may be running that touches it.
template <typename T> T exchange_with_zero(T &symbol) {
    const T zero{};
    T found{};
    CUDA(cudaMemcpyFromSymbol(&found, symbol, sizeof found));
    CUDA(cudaMemcpyToSymbol(symbol, &zero, sizeof zero));
    CUDA(cudaDeviceSynchronize());
    return found;
}

// Loading a kernel at its first launch may wait for the whole device, and so end a stall.
void load_kernels() {
    stay_busy<<<1, THREADS>>>(pattern{}, 0, shared, 0);
    primary<<<1, THREADS>>>(block_list{}, 0);
    dependent<<<1, THREADS>>>(pattern{}, true);
    work_write(nullptr, pattern{});
    work_compare(nullptr, pattern{});
    work_did_overlap(nullptr);
    work_collect();
}

void cycle_plain(size_t size, void *) {
    void *block = nullptr;
    CUDA(cudaMalloc(&block, size));
    CUDA(cudaFree(block));
}

void cycle_async(size_t size, void *stream) {
    void *block = nullptr;
    CUDA(cudaMallocAsync(&block, size, as_stream(stream)));
    CUDA(cudaFreeAsync(block, as_stream(stream)));
}

} // namespace

bool work_start(char *text, size_t size) {
    int count = 0, driver = 0;
    const cudaError_t code = cudaGetDeviceCount(&count);
    CUDA(cudaDriverGetVersion(&driver));
    if (code != cudaSuccess || count == 0) {
        std::snprintf(text, size, "%s",
                      driver == 0           ? "no driver is installed"
                      : code != cudaSuccess ? cudaGetErrorString(code)
                                            : "there is no device");
        return false;
    }
    cudaDeviceProp device;
    CUDA(cudaSetDevice(0));
    CUDA(cudaGetDeviceProperties(&device, 0));
    std::snprintf(text, size, "%s, with a driver for CUDA %d.%d", device.name, driver / 1000,
                  driver % 1000 / 10);
    multiprocessors = static_cast<unsigned>(device.multiProcessorCount);
    CUDA(cudaHostAlloc(&shared, sizeof *shared, cudaHostAllocMapped));
    shared->releases = 0;
    load_kernels();
    return true;
}

void *work_create_stream() {
    cudaStream_t stream = nullptr;
    CUDA(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    return stream;
}

void work_finish(void *stream) {
    CUDA(cudaStreamSynchronize(as_stream(stream)));
}

bool work_is_running(void *stream) {
    const cudaError_t code = cudaStreamQuery(as_stream(stream));
    if (code == cudaErrorNotReady) {
        (void)cudaGetLastError();
        return true;
    }
    CUDA(code);
    return false;
}

void work_stall(void *stream) {
    stay_busy<<<1, THREADS, 0, as_stream(stream)>>>(pattern{}, STALL, shared, shared->releases);
    CUDA(cudaGetLastError());
}

void work_load(void *stream, pattern scratch) {
    shared->has_begun = 0;
    stay_busy<<<multiprocessors, THREADS, 0, as_stream(stream)>>>(
        scratch, WORK_LOAD_MILLISECONDS * MILLISECOND, shared, shared->releases);
    CUDA(cudaGetLastError());
    while (shared->has_begun == 0 && work_is_running(stream)) {
    }
}

void work_release() {
    shared->releases = shared->releases + 1;
}

void work_write(void *stream, pattern target) {
    write_words<<<BLOCKS, THREADS, 0, as_stream(stream)>>>(target);
    CUDA(cudaGetLastError());
}

void work_compare(void *stream, pattern expected) {
    compare_words<<<BLOCKS, THREADS, 0, as_stream(stream)>>>(expected);
    CUDA(cudaGetLastError());
}

comparisons work_collect() {
    CUDA(cudaDeviceSynchronize());
    return exchange_with_zero(counts);
}

void *work_record_event(void *stream) {
    cudaEvent_t event = nullptr;
    CUDA(cudaEventCreateWithFlags(&event, cudaEventDisableTiming));
    CUDA(cudaEventRecord(event, as_stream(stream)));
    return event;
}

void work_wait(void *stream, void *event) {
    CUDA(cudaStreamWaitEvent(as_stream(stream), static_cast<cudaEvent_t>(event), 0));
}

void work_destroy_event(void *event) {
    CUDA(cudaEventDestroy(static_cast<cudaEvent_t>(event)));
}

bool work_can_capture(void *stream) {
    (void)stream;
    return true;
}

void work_begin_capture(void *stream) {
    CUDA(cudaStreamBeginCapture(as_stream(stream), cudaStreamCaptureModeGlobal));
}

void *work_end_capture(void *stream) {
    cudaGraph_t graph = nullptr;
    cudaGraphExec_t runnable = nullptr;
    CUDA(cudaStreamEndCapture(as_stream(stream), &graph));
    CUDA(cudaGraphInstantiateWithFlags(&runnable, graph, 0));
    CUDA(cudaGraphDestroy(graph));
    return runnable;
}

void work_launch_graph(void *graph, void *stream) {
    CUDA(cudaGraphLaunch(static_cast<cudaGraphExec_t>(graph), as_stream(stream)));
}

const char *work_lacks_dependent_launch() {
    int major = 0;
    cudaFuncAttributes kernel{};
    CUDA(cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, 0));
    CUDA(cudaFuncGetAttributes(&kernel, primary));
    return major < 9                ? "the card's compute capability is below 9"
           : kernel.ptxVersion < 90 ? "the kernels were compiled for a compute capability below 9"
                                    : nullptr;
}

void work_launch_primary(void *stream, const pattern *blocks, size_t count) {
    block_list list{{}, count};
    std::copy_n(blocks, count, list.items);
    primary<<<PAIRED_BLOCKS, THREADS, 0, as_stream(stream)>>>(list, STALL);
    CUDA(cudaGetLastError());
}

void work_launch_dependent(void *stream, pattern target, bool synchronize) {
    cudaLaunchAttribute early{};
    early.id = cudaLaunchAttributeProgrammaticStreamSerialization;
    early.val.programmaticStreamSerializationAllowed = 1;
    cudaLaunchConfig_t launch{};
    launch.gridDim = PAIRED_BLOCKS;
    launch.blockDim = THREADS;
    launch.stream = as_stream(stream);
    launch.attrs = &early;
    launch.numAttrs = 1;
    CUDA(cudaLaunchKernelEx(&launch, dependent, target, synchronize));
}

bool work_did_overlap(void *stream) {
    work_finish(stream);
    exchange_with_zero(dependents_arrived);
    return exchange_with_zero(primaries_overlapped) == PAIRED_BLOCKS;
}

size_t work_list_peers(contender *peers) {
    peers[0] = {"cudaMalloc", cycle_plain};
    int has_pools = 0;
    CUDA(cudaDeviceGetAttribute(&has_pools, cudaDevAttrMemoryPoolsSupported, 0));
    if (!has_pools)
        return 1;
    // By default the driver's pool empties itself at each synchronisation, which would be unfair.
    cudaMemPool_t pool = nullptr;
    uint64_t keep_all = UINT64_MAX;
    CUDA(cudaDeviceGetDefaultMemPool(&pool, 0));
    CUDA(cudaMemPoolSetAttribute(pool, cudaMemPoolAttrReleaseThreshold, &keep_all));
    peers[1] = {"cudaMallocAsync", cycle_async};
    return 2;
}
