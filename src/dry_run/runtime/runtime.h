/* The stand-in for CUDA's runtime. It is preloaded, so it hides the real functions that it defines.
 * It asks everything of the driver, so it runs over the byte-less one and over the tests' strict
 * one.
 *
 * Streams, events and graphs are the driver's, and the two APIs number their errors alike. */
#ifndef TH_DRY_RUN_RUNTIME_RUNTIME_H
#define TH_DRY_RUN_RUNTIME_RUNTIME_H

#include "dry_run/driver/api.h"

/* Makes this thread's device current in the driver, as the runtime does before most calls. */
int th_runtime_enter(void);
/* Keeps a failure for cudaGetLastError. */
int th_runtime_result(int code);
/* A device's primary context. */
int th_runtime_context(int device, th_cu_context *context);

/* Makes a call of the driver on this thread's device. */
#define TH_ON_DEVICE(call) th_runtime_result(th_runtime_enter() != 0 ? th_runtime_enter() : (call))

/* Defines a function of the runtime. A test compares each with NVIDIA's prototype. */
#define TH_RUNTIME(name, ...) TH_DRY_DEFINE(int, name, __VA_ARGS__)
/* For a name whose meaning depends on the release. A program's import says which it was built for,
 * and a lookup by name alone gets the newest. */
#define TH_RUNTIME_12(name, ...)                                                                   \
    __asm__(".symver " #name "_in_12, " #name "@libcudart.so.12");                                 \
    TH_DRY_DEFINE(int, name##_in_12, __VA_ARGS__)
#define TH_RUNTIME_13(name, ...)                                                                   \
    __asm__(".symver " #name "_in_13, " #name "@@libcudart.so.13");                                \
    TH_DRY_DEFINE(int, name##_in_13, __VA_ARGS__)

typedef struct th_dim3 {
    unsigned x, y, z;
} th_dim3;

/* The start of cudaDeviceProp, which is the same in every release. */
typedef struct th_device_identity {
    char name[256];
    th_cu_uuid uuid;
    char luid[8];
    unsigned luid_node_mask;
    size_t total_bytes;
} th_device_identity;

/* CUDA 13 adds reserved space, which is not written. */
typedef struct th_pointer_attributes {
    int type, device;
    void *device_pointer, *host_pointer;
} th_pointer_attributes;

typedef struct th_kernel_attributes {
    size_t shared_bytes, constant_bytes, local_bytes;
    int max_threads, registers, ptx_version, binary_version, cache_mode, max_dynamic_shared_bytes;
    int preferences[23];
} th_kernel_attributes;

typedef struct th_launch {
    th_dim3 grid, block;
    size_t shared_bytes;
    th_cu_stream stream;
} th_launch;

#endif
