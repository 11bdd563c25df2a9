// The GPU check's work on a real device, through the CUDA runtime, as a framework would queue it.
#include "work.h"

#include <cuda_runtime.h>

#include <cstdio>
#include <cstdlib>

#define CUDA(call) require_success(call, #call)

namespace {

constexpr unsigned BLOCKS = 256, THREADS = 256;
// A quarter of a second at 2 GHz. It ends by itself, since a driver call may wait for it.
constexpr long long STALL_CYCLES = 500'000'000;

__device__ comparisons counts;

void require_success(cudaError_t code, const char *call) {
    if (code != cudaSuccess) {
        std::printf("failed   %s: %s\n", call, cudaGetErrorString(code));
        std::exit(1);
    }
}

cudaStream_t as_stream(void *handle) {
    return static_cast<cudaStream_t>(handle);
}

__global__ void spin(long long cycles) {
    const long long start = clock64();
    while (clock64() - start < cycles) {
    }
}

__global__ void write_words(pattern target) {
    for (size_t i = blockIdx.x * THREADS + threadIdx.x; i < target.words; i += BLOCKS * THREADS) {
        target.start[i] = target.seed * PATTERN_STRIDE + static_cast<uint32_t>(i);
    }
}

__global__ void compare_words(pattern expected) {
    const size_t first = blockIdx.x * THREADS + threadIdx.x;
    unsigned long long wrong = 0;
    for (size_t i = first; i < expected.words; i += BLOCKS * THREADS) {
        wrong += expected.start[i] != expected.seed * PATTERN_STRIDE + static_cast<uint32_t>(i);
    }
    if (wrong > 0) {
        atomicAdd(&counts.wrong_words, wrong);
    }
    if (first == 0) {
        atomicAdd(&counts.blocks, 1ULL);
    }
}

// Loading a kernel at its first launch may wait for the whole device, and so end a stall.
void load_kernels() {
    spin<<<1, 1>>>(0);
    work_write(nullptr, pattern{});
    work_compare(nullptr, pattern{});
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
    spin<<<1, 1, 0, as_stream(stream)>>>(STALL_CYCLES);
    CUDA(cudaGetLastError());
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
    const comparisons zero{};
    comparisons found{};
    CUDA(cudaDeviceSynchronize());
    CUDA(cudaMemcpyFromSymbol(&found, counts, sizeof found));
    CUDA(cudaMemcpyToSymbol(counts, &zero, sizeof zero));
    CUDA(cudaDeviceSynchronize());
    return found;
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

size_t work_list_peers(contender *peers) {
    peers[0] = {"cudaMalloc", cycle_plain};
    int has_pools = 0;
    CUDA(cudaDeviceGetAttribute(&has_pools, cudaDevAttrMemoryPoolsSupported, 0));
    if (!has_pools) {
        return 1;
    }
    // By default the driver's pool empties itself at each synchronisation, which would be unfair.
    cudaMemPool_t pool = nullptr;
    uint64_t keep_all = UINT64_MAX;
    CUDA(cudaDeviceGetDefaultMemPool(&pool, 0));
    CUDA(cudaMemPoolSetAttribute(pool, cudaMemPoolAttrReleaseThreshold, &keep_all));
    peers[1] = {"cudaMallocAsync", cycle_async};
    return 2;
}
