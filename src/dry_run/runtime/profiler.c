/* CUPTI, which refuses as it does on a machine that forbids profiling. PyTorch's profiler then
 * records the host alone. */
#include "dry_run/runtime/runtime.h"

enum { CUPTI_ERROR_NOT_SUPPORTED = 27 };

#define REFUSES(name)                                                                              \
    TH_DRY_DEFINE(int, name, void) {                                                               \
        return CUPTI_ERROR_NOT_SUPPORTED;                                                          \
    }

REFUSES(cuptiActivityDisable)
REFUSES(cuptiActivityEnable)
REFUSES(cuptiActivityEnableCudaEventDeviceTimestamps)
REFUSES(cuptiActivityEnableDriverApi)
REFUSES(cuptiActivityEnableRuntimeApi)
REFUSES(cuptiActivityFlushAll)
REFUSES(cuptiActivityPushExternalCorrelationId)
REFUSES(cuptiActivityRegisterCallbacks)
REFUSES(cuptiActivityRegisterTimestampCallback)
REFUSES(cuptiActivitySetAttribute)
REFUSES(cuptiEnableCallback)
REFUSES(cuptiEnableDomain)
REFUSES(cuptiFinalize)
REFUSES(cuptiUnsubscribe)

/* PyTorch reads these outputs whatever the result. */
TH_DRY_DEFINE(int, cuptiSubscribe, void **subscriber) {
    *subscriber = NULL;
    return CUPTI_ERROR_NOT_SUPPORTED;
}

TH_DRY_DEFINE(int, cuptiGetVersion, uint32_t *version) {
    *version = 0;
    return 0;
}

TH_DRY_DEFINE(int, cuptiActivityPopExternalCorrelationId, int kind, uint64_t *id) {
    (void)kind;
    if (id != NULL)
        *id = 0;
    return CUPTI_ERROR_NOT_SUPPORTED;
}

TH_DRY_DEFINE(int, cuptiGetResultString, int result, const char **text) {
    *text = result == 0 ? "CUPTI_SUCCESS"
                        : "CUPTI_ERROR_NOT_SUPPORTED (the stand-in GPU runs no kernels)";
    return 0;
}

TH_DRY_SUCCEEDS(cudaProfilerStart)
TH_DRY_SUCCEEDS(cudaProfilerStop)
