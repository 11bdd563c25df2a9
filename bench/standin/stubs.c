/* Driver functions with nothing to do. */
#include "stubs.h"

SUCCEEDS(cuInit)
SUCCEEDS(cuDevicePrimaryCtxRelease_v2)
SUCCEEDS(cuCtxSetCurrent)
SUCCEEDS(cuThreadExchangeStreamCaptureMode)

/* UMF wants to find these. */
REFUSES(cuIpcCloseMemHandle)
REFUSES(cuIpcGetMemHandle)
REFUSES(cuIpcOpenMemHandle_v2)
REFUSES(cuMemAllocManaged)
