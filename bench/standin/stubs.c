/* The rest of the driver. */
#include "stubs.h"

SUCCEEDS(cuInit)
SUCCEEDS(cuDevicePrimaryCtxRelease_v2)
SUCCEEDS(cuCtxSetCurrent)
SUCCEEDS(cuThreadExchangeStreamCaptureMode)

REFUSES(cuCtxEnablePeerAccess)
REFUSES(cuCtxPopCurrent_v2)
REFUSES(cuCtxPushCurrent_v2)
REFUSES(cuIpcCloseMemHandle)
REFUSES(cuIpcGetMemHandle)
REFUSES(cuIpcOpenMemHandle_v2)
REFUSES(cuMemAllocManaged)
REFUSES(cuMemFreeHost)
REFUSES(cuMemHostAlloc)
REFUSES(cuMemcpyAsync)
REFUSES(cuMemsetD8Async)
REFUSES(cuStreamCreate)
REFUSES(cuStreamDestroy_v2)
