/* The part of ONNX Runtime's C API that the adapter uses, so that no build needs its headers.
 * tests/python/test_onnxruntime_c.py checks it against onnxruntime_c_api.h. */
#ifndef TH_DEVICE_ONNXRUNTIME_API_H
#define TH_DEVICE_ONNXRUNTIME_API_H

#include <stddef.h>
#include <stdint.h>

/* Release 1.N has API version N. This one brought statistics and GetSharedAllocator. */
enum { TH_ORT_VERSION = 23 };

enum {
    TH_ORT_FAIL = 1,
    TH_ORT_LOGGING_LEVEL_WARNING = 2,
    TH_ORT_DEVICE_ALLOCATOR = 0,
    TH_ORT_MEM_TYPE_DEFAULT = 0
};

struct OrtApiBase;
struct OrtEnv;
struct OrtKeyValuePairs;
struct OrtMemoryInfo;
struct OrtSessionOptions;
/* NULL means success. */
typedef struct OrtStatus *th_ort_status;
typedef void (*th_ort_unused)(void);

typedef struct th_ort_allocator {
    uint32_t version;
    void *(*Alloc)(struct th_ort_allocator *, size_t);
    void (*Free)(struct th_ort_allocator *, void *);
    const struct OrtMemoryInfo *(*Info)(const struct th_ort_allocator *);
    void *(*Reserve)(struct th_ort_allocator *, size_t);
    th_ort_status (*GetStats)(const struct th_ort_allocator *, struct OrtKeyValuePairs **);
    th_ort_unused AllocOnStream;
} th_ort_allocator;

/* OrtApi only ever grows at its end, so each function keeps its place. */
#define TH_ORT_SKIP(first, last) th_ort_unused skipped_##first[(last) - (first) + 1]
typedef struct th_ort_api {
    th_ort_status (*CreateStatus)(int, const char *);
    TH_ORT_SKIP(1, 1);
    const char *(*GetErrorMessage)(const struct OrtStatus *);
    th_ort_status (*CreateEnv)(int, const char *, struct OrtEnv **);
    TH_ORT_SKIP(4, 16);
    th_ort_status (*DisableMemPattern)(struct OrtSessionOptions *);
    TH_ORT_SKIP(18, 68);
    th_ort_status (*CreateCpuMemoryInfo)(int, int, struct OrtMemoryInfo **);
    TH_ORT_SKIP(70, 92);
    void (*ReleaseStatus)(struct OrtStatus *);
    TH_ORT_SKIP(94, 129);
    th_ort_status (*AddSessionConfigEntry)(struct OrtSessionOptions *, const char *, const char *);
    TH_ORT_SKIP(131, 175);
    th_ort_status (*RegisterAllocator)(struct OrtEnv *, th_ort_allocator *);
    TH_ORT_SKIP(177, 237);
    th_ort_status (*GetSessionConfigEntry)(const struct OrtSessionOptions *, const char *, char *,
                                           size_t *);
    TH_ORT_SKIP(239, 294);
    void (*CreateKeyValuePairs)(struct OrtKeyValuePairs **);
    void (*AddKeyValuePair)(struct OrtKeyValuePairs *, const char *, const char *);
    TH_ORT_SKIP(297, 375);
    th_ort_status (*GetSharedAllocator)(struct OrtEnv *, const struct OrtMemoryInfo *,
                                        th_ort_allocator **);
} th_ort_api;

typedef struct th_ort_api_base {
    const th_ort_api *(*GetApi)(uint32_t);
    const char *(*GetVersionString)(void);
} th_ort_api_base;

#endif
