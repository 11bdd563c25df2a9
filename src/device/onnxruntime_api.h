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
    TH_ORT_FLOAT = 1,
    TH_ORT_REQUIRED = 0,
    TH_ORT_LOGGING_LEVEL_WARNING = 2,
    TH_ORT_DEVICE_ALLOCATOR = 0,
    TH_ORT_MEM_TYPE_DEFAULT = 0
};

struct OrtApiBase;
struct OrtCustomOpDomain;
struct OrtEnv;
struct OrtKernelContext;
struct OrtKernelInfo;
struct OrtKeyValuePairs;
struct OrtMemoryInfo;
struct OrtRunOptions;
struct OrtSession;
struct OrtSessionOptions;
struct OrtValue;
struct th_ort_api;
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

/* This version of OrtCustomOp has all that ONNX Runtime calls without looking at the version. */
enum { TH_ORT_OPERATOR_VERSION = 8 };
typedef struct th_ort_operator {
    uint32_t version;
    void *(*CreateKernel)(const struct th_ort_operator *, const struct th_ort_api *,
                          const struct OrtKernelInfo *);
    const char *(*GetName)(const struct th_ort_operator *);
    const char *(*GetExecutionProviderType)(const struct th_ort_operator *);
    int (*GetInputType)(const struct th_ort_operator *, size_t);
    size_t (*GetInputTypeCount)(const struct th_ort_operator *);
    int (*GetOutputType)(const struct th_ort_operator *, size_t);
    size_t (*GetOutputTypeCount)(const struct th_ort_operator *);
    void (*KernelCompute)(void *, struct OrtKernelContext *);
    void (*KernelDestroy)(void *);
    int (*GetInputCharacteristic)(const struct th_ort_operator *, size_t);
    int (*GetOutputCharacteristic)(const struct th_ort_operator *, size_t);
    th_ort_unused of_later_versions[14];
} th_ort_operator;

/* OrtApi only ever grows at its end, so each function keeps its place. */
#define TH_ORT_SKIP(first, last) th_ort_unused skipped_##first[(last) - (first) + 1]
typedef struct th_ort_api {
    th_ort_status (*CreateStatus)(int, const char *);
    TH_ORT_SKIP(1, 1);
    const char *(*GetErrorMessage)(const struct OrtStatus *);
    th_ort_status (*CreateEnv)(int, const char *, struct OrtEnv **);
    TH_ORT_SKIP(4, 7);
    th_ort_status (*CreateSessionFromArray)(const struct OrtEnv *, const void *, size_t,
                                            const struct OrtSessionOptions *, struct OrtSession **);
    th_ort_status (*Run)(struct OrtSession *, const struct OrtRunOptions *, const char *const *,
                         const struct OrtValue *const *, size_t, const char *const *, size_t,
                         struct OrtValue **);
    th_ort_status (*CreateSessionOptions)(struct OrtSessionOptions **);
    TH_ORT_SKIP(11, 16);
    th_ort_status (*DisableMemPattern)(struct OrtSessionOptions *);
    TH_ORT_SKIP(18, 23);
    th_ort_status (*SetIntraOpNumThreads)(struct OrtSessionOptions *, int);
    TH_ORT_SKIP(25, 25);
    th_ort_status (*CreateCustomOpDomain)(const char *, struct OrtCustomOpDomain **);
    th_ort_status (*CustomOpDomain_Add)(struct OrtCustomOpDomain *, const th_ort_operator *);
    th_ort_status (*AddCustomOpDomain)(struct OrtSessionOptions *, struct OrtCustomOpDomain *);
    TH_ORT_SKIP(29, 68);
    th_ort_status (*CreateCpuMemoryInfo)(int, int, struct OrtMemoryInfo **);
    TH_ORT_SKIP(70, 91);
    void (*ReleaseEnv)(struct OrtEnv *);
    void (*ReleaseStatus)(struct OrtStatus *);
    TH_ORT_SKIP(94, 94);
    void (*ReleaseSession)(struct OrtSession *);
    void (*ReleaseValue)(struct OrtValue *);
    TH_ORT_SKIP(97, 99);
    void (*ReleaseSessionOptions)(struct OrtSessionOptions *);
    void (*ReleaseCustomOpDomain)(struct OrtCustomOpDomain *);
    TH_ORT_SKIP(102, 129);
    th_ort_status (*AddSessionConfigEntry)(struct OrtSessionOptions *, const char *, const char *);
    TH_ORT_SKIP(131, 175);
    th_ort_status (*RegisterAllocator)(struct OrtEnv *, th_ort_allocator *);
    TH_ORT_SKIP(177, 237);
    th_ort_status (*GetSessionConfigEntry)(const struct OrtSessionOptions *, const char *, char *,
                                           size_t *);
    TH_ORT_SKIP(239, 273);
    th_ort_status (*KernelContext_ParallelFor)(const struct OrtKernelContext *,
                                               void (*)(void *, size_t), size_t, size_t, void *);
    TH_ORT_SKIP(275, 294);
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
