/* Where cudaDeviceProp keeps the device's attributes, which CUDA 13 rearranged. */
#ifndef TH_DRY_RUN_RUNTIME_DEVICE_FIELDS_H
#define TH_DRY_RUN_RUNTIME_DEVICE_FIELDS_H

enum { TH_DEVICE_PROPERTIES_SIZE_12 = 1032, TH_DEVICE_PROPERTIES_SIZE_13 = 1008 };

/* The field, its attribute, its size, and its offsets in CUDA 12 and 13. Those left out are 0. */
#define TH_DEVICE_FIELDS(X)                                                                        \
    X(maxThreadsPerBlock, MAX_THREADS_PER_BLOCK, 4, 320, 320)                                      \
    X(maxThreadsDim[0], MAX_BLOCK_DIM_X, 4, 324, 324)                                              \
    X(maxThreadsDim[1], MAX_BLOCK_DIM_Y, 4, 328, 328)                                              \
    X(maxThreadsDim[2], MAX_BLOCK_DIM_Z, 4, 332, 332)                                              \
    X(maxGridSize[0], MAX_GRID_DIM_X, 4, 336, 336)                                                 \
    X(maxGridSize[1], MAX_GRID_DIM_Y, 4, 340, 340)                                                 \
    X(maxGridSize[2], MAX_GRID_DIM_Z, 4, 344, 344)                                                 \
    X(sharedMemPerBlock, MAX_SHARED_MEMORY_PER_BLOCK, 8, 296, 296)                                 \
    X(totalConstMem, TOTAL_CONSTANT_MEMORY, 8, 352, 352)                                           \
    X(warpSize, WARP_SIZE, 4, 308, 308)                                                            \
    X(memPitch, MAX_PITCH, 8, 312, 312)                                                            \
    X(regsPerBlock, MAX_REGISTERS_PER_BLOCK, 4, 304, 304)                                          \
    X(textureAlignment, TEXTURE_ALIGNMENT, 8, 368, 368)                                            \
    X(multiProcessorCount, MULTIPROCESSOR_COUNT, 4, 388, 384)                                      \
    X(canMapHostMemory, CAN_MAP_HOST_MEMORY, 4, 400, 392)                                          \
    X(maxTexture1D, MAXIMUM_TEXTURE1D_WIDTH, 4, 408, 396)                                          \
    X(maxTexture2D[0], MAXIMUM_TEXTURE2D_WIDTH, 4, 420, 404)                                       \
    X(maxTexture2D[1], MAXIMUM_TEXTURE2D_HEIGHT, 4, 424, 408)                                      \
    X(maxTexture3D[0], MAXIMUM_TEXTURE3D_WIDTH, 4, 456, 440)                                       \
    X(maxTexture3D[1], MAXIMUM_TEXTURE3D_HEIGHT, 4, 460, 444)                                      \
    X(maxTexture3D[2], MAXIMUM_TEXTURE3D_DEPTH, 4, 464, 448)                                       \
    X(surfaceAlignment, SURFACE_ALIGNMENT, 8, 568, 552)                                            \
    X(concurrentKernels, CONCURRENT_KERNELS, 4, 576, 560)                                          \
    X(pciBusID, PCI_BUS_ID, 4, 584, 568)                                                           \
    X(pciDeviceID, PCI_DEVICE_ID, 4, 588, 572)                                                     \
    X(memoryBusWidth, GLOBAL_MEMORY_BUS_WIDTH, 4, 612, 592)                                        \
    X(l2CacheSize, L2_CACHE_SIZE, 4, 616, 596)                                                     \
    X(maxThreadsPerMultiProcessor, MAX_THREADS_PER_MULTIPROCESSOR, 4, 624, 604)                    \
    X(asyncEngineCount, ASYNC_ENGINE_COUNT, 4, 600, 584)                                           \
    X(unifiedAddressing, UNIFIED_ADDRESSING, 4, 604, 588)                                          \
    X(pciDomainID, PCI_DOMAIN_ID, 4, 592, 576)                                                     \
    X(texturePitchAlignment, TEXTURE_PITCH_ALIGNMENT, 8, 376, 376)                                 \
    X(major, COMPUTE_CAPABILITY_MAJOR, 4, 360, 360)                                                \
    X(minor, COMPUTE_CAPABILITY_MINOR, 4, 364, 364)                                                \
    X(streamPrioritiesSupported, STREAM_PRIORITIES_SUPPORTED, 4, 628, 608)                         \
    X(globalL1CacheSupported, GLOBAL_L1_CACHE_SUPPORTED, 4, 632, 612)                              \
    X(localL1CacheSupported, LOCAL_L1_CACHE_SUPPORTED, 4, 636, 616)                                \
    X(sharedMemPerMultiprocessor, MAX_SHARED_MEMORY_PER_MULTIPROCESSOR, 8, 640, 624)               \
    X(regsPerMultiprocessor, MAX_REGISTERS_PER_MULTIPROCESSOR, 4, 648, 632)                        \
    X(managedMemory, MANAGED_MEMORY, 4, 652, 636)                                                  \
    X(concurrentManagedAccess, CONCURRENT_MANAGED_ACCESS, 4, 676, 656)                             \
    X(computePreemptionSupported, COMPUTE_PREEMPTION_SUPPORTED, 4, 680, 660)                       \
    X(canUseHostPointerForRegisteredMem, CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM, 4, 684, 664)     \
    X(cooperativeLaunch, COOPERATIVE_LAUNCH, 4, 688, 668)                                          \
    X(sharedMemPerBlockOptin, MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, 8, 696, 672)                      \
    X(hostRegisterSupported, HOST_REGISTER_SUPPORTED, 4, 728, 704)                                 \
    X(maxBlocksPerMultiProcessor, MAX_BLOCKS_PER_MULTIPROCESSOR, 4, 712, 688)                      \
    X(reservedSharedMemPerBlock, RESERVED_SHARED_MEMORY_PER_BLOCK, 8, 720, 696)                    \
    X(memoryPoolsSupported, MEMORY_POOLS_SUPPORTED, 4, 744, 720)                                   \
    X(clusterLaunch, CLUSTER_LAUNCH, 4, 772, 748)                                                  \
    X(ipcEventSupported, IPC_EVENT_SUPPORTED, 4, 768, 744)

#define TH_DEVICE_FIELDS_ONLY_IN_12(X)                                                             \
    X(clockRate, CLOCK_RATE, 4, 348, 0)                                                            \
    X(deviceOverlap, GPU_OVERLAP, 4, 384, 0)                                                       \
    X(memoryClockRate, MEMORY_CLOCK_RATE, 4, 608, 0)

#endif
