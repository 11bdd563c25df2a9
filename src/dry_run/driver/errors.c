/* The names and texts of the codes that this driver gives. */
#include "dry_run/driver/api.h"

#define ERRORS(X)                                                                                  \
    X(INVALID_VALUE, "invalid argument")                                                           \
    X(OUT_OF_MEMORY, "out of memory")                                                              \
    X(NO_DEVICE, "no CUDA-capable device is detected")                                             \
    X(INVALID_DEVICE, "invalid device ordinal (a dry run has one GPU)")                            \
    X(NO_BINARY_FOR_GPU, "no kernel image is available for execution on the device")               \
    X(INVALID_HANDLE, "invalid resource handle")                                                   \
    X(ILLEGAL_STATE, "the operation cannot be performed in the present state")                     \
    X(NOT_READY, "device not ready")                                                               \
    X(HOST_MEMORY_ALREADY_REGISTERED, "the host memory is already registered")                     \
    X(HOST_MEMORY_NOT_REGISTERED, "the host memory is not registered")                             \
    X(NOT_SUPPORTED, "operation not supported")                                                    \
    X(STREAM_CAPTURE_UNSUPPORTED, "operation not permitted when stream is capturing")

int cuGetErrorName(th_cu_result code, const char **name) {
#define NAME(suffix, text) code == TH_CUDA_ERROR_##suffix ? "CUDA_ERROR_" #suffix:
    *name = code == 0 ? "CUDA_SUCCESS" : ERRORS(NAME) NULL;
    return *name != NULL ? 0 : TH_CUDA_ERROR_INVALID_VALUE;
}

int cuGetErrorString(th_cu_result code, const char **text) {
#define TEXT(suffix, words) code == TH_CUDA_ERROR_##suffix ? (words):
    *text = code == 0 ? "no error" : ERRORS(TEXT) NULL;
    return *text != NULL ? 0 : TH_CUDA_ERROR_INVALID_VALUE;
}

/* PyTorch listens to the driver's log, to explain errors. This driver logs nothing. */
TH_DRY_DEFINE(int, cuLogsRegisterCallback, void *callback, void *argument, void **handle) {
    (void)argument;
    if (handle != NULL)
        *handle = callback;
    return 0;
}

TH_DRY_SUCCEEDS(cuLogsUnregisterCallback)
