/* The device attributes that the stand-in knows: the name after CU_DEVICE_ATTRIBUTE_, its number,
 * and its value in terms of properties.c. The runtime numbers them alike. */
#ifndef TH_DRY_RUN_DRIVER_ATTRIBUTES_H
#define TH_DRY_RUN_DRIVER_ATTRIBUTES_H

#define TH_GPU_ATTRIBUTES(X)                                                                       \
    X(MAX_THREADS_PER_BLOCK, 1, 1024)                                                              \
    X(MAX_BLOCK_DIM_X, 2, 1024)                                                                    \
    X(MAX_BLOCK_DIM_Y, 3, 1024)                                                                    \
    X(MAX_BLOCK_DIM_Z, 4, 64)                                                                      \
    X(MAX_GRID_DIM_X, 5, INT32_MAX)                                                                \
    X(MAX_GRID_DIM_Y, 6, 65535)                                                                    \
    X(MAX_GRID_DIM_Z, 7, 65535)                                                                    \
    X(MAX_SHARED_MEMORY_PER_BLOCK, 8, 48 << 10)                                                    \
    X(TOTAL_CONSTANT_MEMORY, 9, 64 << 10)                                                          \
    X(WARP_SIZE, 10, 32)                                                                           \
    X(MAX_PITCH, 11, INT32_MAX)                                                                    \
    X(MAX_REGISTERS_PER_BLOCK, 12, 64 << 10)                                                       \
    X(CLOCK_RATE, 13, die->clock_mhz * 1000)                                                       \
    X(TEXTURE_ALIGNMENT, 14, 512)                                                                  \
    X(GPU_OVERLAP, 15, 1)                                                                          \
    X(MULTIPROCESSOR_COUNT, 16, card->multiprocessors)                                             \
    X(KERNEL_EXEC_TIMEOUT, 17, 0)                                                                  \
    X(INTEGRATED, 18, 0)                                                                           \
    X(CAN_MAP_HOST_MEMORY, 19, 1)                                                                  \
    X(COMPUTE_MODE, 20, 0)                                                                         \
    X(MAXIMUM_TEXTURE1D_WIDTH, 21, 131072)                                                         \
    X(MAXIMUM_TEXTURE2D_WIDTH, 22, 131072)                                                         \
    X(MAXIMUM_TEXTURE2D_HEIGHT, 23, 65536)                                                         \
    X(MAXIMUM_TEXTURE3D_WIDTH, 24, 16384)                                                          \
    X(MAXIMUM_TEXTURE3D_HEIGHT, 25, 16384)                                                         \
    X(MAXIMUM_TEXTURE3D_DEPTH, 26, 16384)                                                          \
    X(SURFACE_ALIGNMENT, 30, 512)                                                                  \
    X(CONCURRENT_KERNELS, 31, 1)                                                                   \
    X(ECC_ENABLED, 32, 0)                                                                          \
    X(PCI_BUS_ID, 33, 0)                                                                           \
    X(PCI_DEVICE_ID, 34, 0)                                                                        \
    X(TCC_DRIVER, 35, 0)                                                                           \
    X(MEMORY_CLOCK_RATE, 36, die->memory_mhz * 1000)                                               \
    X(GLOBAL_MEMORY_BUS_WIDTH, 37, die->bus_bits)                                                  \
    X(L2_CACHE_SIZE, 38, die->l2_mib << 20)                                                        \
    X(MAX_THREADS_PER_MULTIPROCESSOR, 39, sm->threads)                                             \
    X(ASYNC_ENGINE_COUNT, 40, 2)                                                                   \
    X(UNIFIED_ADDRESSING, 41, 1)                                                                   \
    X(PCI_DOMAIN_ID, 50, 0)                                                                        \
    X(TEXTURE_PITCH_ALIGNMENT, 51, 32)                                                             \
    X(COMPUTE_CAPABILITY_MAJOR, 75, card->major)                                                   \
    X(COMPUTE_CAPABILITY_MINOR, 76, card->minor)                                                   \
    X(STREAM_PRIORITIES_SUPPORTED, 78, 1)                                                          \
    X(GLOBAL_L1_CACHE_SUPPORTED, 79, 1)                                                            \
    X(LOCAL_L1_CACHE_SUPPORTED, 80, 1)                                                             \
    X(MAX_SHARED_MEMORY_PER_MULTIPROCESSOR, 81, sm->shared_kib << 10)                              \
    X(MAX_REGISTERS_PER_MULTIPROCESSOR, 82, 64 << 10)                                              \
    X(MANAGED_MEMORY, 83, 1)                                                                       \
    X(MULTI_GPU_BOARD, 84, 0)                                                                      \
    X(MULTI_GPU_BOARD_GROUP_ID, 85, 0)                                                             \
    X(HOST_NATIVE_ATOMIC_SUPPORTED, 86, 0)                                                         \
    X(PAGEABLE_MEMORY_ACCESS, 88, 0)                                                               \
    X(CONCURRENT_MANAGED_ACCESS, 89, 1)                                                            \
    X(COMPUTE_PREEMPTION_SUPPORTED, 90, 1)                                                         \
    X(CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM, 91, 1)                                              \
    X(COOPERATIVE_LAUNCH, 95, 1)                                                                   \
    X(MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, 97, (sm->shared_kib << 10) - reserved)                    \
    X(HOST_REGISTER_SUPPORTED, 99, 1)                                                              \
    X(PAGEABLE_MEMORY_ACCESS_USES_HOST_PAGE_TABLES, 100, 0)                                        \
    X(DIRECT_MANAGED_MEM_ACCESS_FROM_HOST, 101, 0)                                                 \
    X(VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED, 102, 1)                                                 \
    X(HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED, 103, 1)                                         \
    X(MAX_BLOCKS_PER_MULTIPROCESSOR, 106, sm->blocks)                                              \
    X(GENERIC_COMPRESSION_SUPPORTED, 107, 0)                                                       \
    X(MAX_PERSISTING_L2_CACHE_SIZE, 108, 0)                                                        \
    X(MAX_ACCESS_POLICY_WINDOW_SIZE, 109, 0)                                                       \
    X(GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED, 110, 0)                                             \
    X(RESERVED_SHARED_MEMORY_PER_BLOCK, 111, reserved)                                             \
    X(MEMORY_POOLS_SUPPORTED, 115, 1)                                                              \
    X(GPU_DIRECT_RDMA_SUPPORTED, 116, 0)                                                           \
    X(CLUSTER_LAUNCH, 120, card->major >= 9)                                                       \
    X(IPC_EVENT_SUPPORTED, 125, 1)                                                                 \
    X(TENSOR_MAP_ACCESS_SUPPORTED, 127, card->major >= 9)                                          \
    X(HANDLE_TYPE_FABRIC_SUPPORTED, 128, 0)                                                        \
    X(MULTICAST_SUPPORTED, 132, 0)

#define TH_GPU_ATTRIBUTE_ENUMERATOR(name, number, value) TH_GPU_##name = (number),
enum { TH_GPU_ATTRIBUTES(TH_GPU_ATTRIBUTE_ENUMERATOR) };

#endif
