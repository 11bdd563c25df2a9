/* Functions that programs must find when they start, and that a dry run cannot follow. They ignore
 * their arguments, so this file cannot see their prototypes. */
#include "dry_run/define.h"
#include "dry_run/order.h"

#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

#define STOPS(name, purpose)                                                                       \
    TH_DRY_EXPORT int name(void);                                                                  \
    int name(void) {                                                                               \
        th_dry_stop("The program " purpose " (" #name "), which a dry run cannot follow.");        \
    }
#define SHARES(name) STOPS(name, "shares GPU memory with another process")

SHARES(cuIpcCloseMemHandle)
SHARES(cuIpcGetMemHandle)
SHARES(cuIpcOpenMemHandle_v2)
SHARES(cuMemExportToShareableHandle)
SHARES(cuMemImportFromShareableHandle)
STOPS(cuMemAllocManaged, "asks for managed memory")

/* The undocumented tables through which NVIDIA's own libraries reach the driver. Its compilers do
 * without them. A copy of the runtime would fail, and its program might go on without the GPU. */
TH_DRY_EXPORT int cuGetExportTable(const void **table, const void *id);
int cuGetExportTable(const void **table, const void *id) {
    (void)id;
    enum { NOT_SUPPORTED = 801 };
    Dl_info caller = {0};
    const char *file =
        dladdr(__builtin_return_address(0), &caller) ? caller.dli_fname : "A library";
    *table = NULL;
    if (strstr(file, "libnvrtc") != NULL || strstr(file, "libnvJitLink") != NULL)
        return NOT_SUPPORTED;
    char reason[1024];
    (void)snprintf(
        reason, sizeof reason,
        "%s has its own copy of CUDA's runtime, which works only with NVIDIA's driver "
        "(it called cuGetExportTable). Run without it, or build it with `nvcc --cudart shared`.",
        file);
    th_dry_stop(reason);
}
