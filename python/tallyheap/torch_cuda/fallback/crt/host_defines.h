/* NVIDIA's runtime headers include this one, which comes with nvcc and not with PyTorch's wheels.
 * To a host compiler, its qualifiers mean nothing. */
#ifndef TH_FALLBACK_CRT_HOST_DEFINES_H
#define TH_FALLBACK_CRT_HOST_DEFINES_H

#define __host__
#define __device__
#define __device_builtin__
#define __cudart_builtin__
#define __forceinline__ inline
#define __align__(bytes) __attribute__((aligned(bytes)))
#define __builtin_align__(bytes) __align__(bytes)
#define CUDARTAPI
#define CUDARTAPI_CDECL

#endif
