/* What torch_npu needs of CANN beyond the strict stand-in for libacl_rt, which this links to.
 *
 * It answers to the names of all the CANN libraries that torch_npu loads. No operator runs. */
#include "../standins/control.h"

#include <dlfcn.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { NO_CONTEXT = 107002 };

int aclrtCreateStream(void **stream);
int aclrtMallocAlign32(void **address, size_t size, int policy);
int aclrtCreateEventExWithFlag(void **event, uint32_t flags);
int aclrtSynchronizeDevice(void);
int aclrtSynchronizeStream(void *stream);

#define DEFINE(result, name, ...)                                                                  \
    STANDIN_DECLARE(result, name, __VA_ARGS__)                                                     \
    result name(__VA_ARGS__)

DEFINE(int, aclrtGetDevice, int32_t *device) {
    const int current = standin_current_device();
    if (current == STANDIN_NO_DEVICE)
        return NO_CONTEXT;
    *device = current;
    return 0;
}

/* torch_npu asks before aclInit. */
DEFINE(int, aclrtGetDeviceCount, uint32_t *count) {
    *count = (uint32_t)standin_get("devices");
    return 0;
}

#define FIND_STRICT(function, name)                                                                \
    memcpy(&(function), &(void *){dlsym(RTLD_NEXT, name)}, sizeof(void *))

/* Before it has a context, torch_npu reserves this much to see whether it can. */
static char probe[512];

DEFINE(int, aclrtReserveMemAddress, void **address, size_t size, size_t alignment, void *hint,
       uint64_t flags) {
    int (*strict)(void **, size_t, size_t, void *, uint64_t) = NULL;
    FIND_STRICT(strict, "aclrtReserveMemAddress");
    *address = probe;
    return size == sizeof probe ? 0 : strict(address, size, alignment, hint, flags);
}

DEFINE(int, aclrtReleaseMemAddress, void *address) {
    int (*strict)(void *) = NULL;
    FIND_STRICT(strict, "aclrtReleaseMemAddress");
    return address == probe ? 0 : strict(address);
}

DEFINE(int, aclrtCreateStreamWithConfig, void **stream, uint32_t priority, uint32_t flags) {
    (void)priority, (void)flags;
    return aclrtCreateStream(stream);
}

DEFINE(int, aclrtDestroyStreamForce, void *stream) {
    return aclrtSynchronizeStream(stream);
}

DEFINE(int, aclrtCreateEventWithFlag, void **event, uint32_t flags) {
    return aclrtCreateEventExWithFlag(event, flags);
}

DEFINE(int, aclrtMalloc, void **address, size_t size, int policy) {
    return aclrtMallocAlign32(address, size + 32, policy);
}

DEFINE(int, aclrtSynchronizeDeviceWithTimeout, int32_t milliseconds) {
    (void)milliseconds;
    return aclrtSynchronizeDevice();
}

DEFINE(int, aclrtSynchronizeStreamWithTimeout, void *stream, int32_t milliseconds) {
    (void)milliseconds;
    return aclrtSynchronizeStream(stream);
}

DEFINE(int, aclrtGetSysParamOpt, int option, int64_t *value) {
    (void)option;
    *value = 0;
    return 0;
}

DEFINE(int, aclrtCtxGetSysParamOpt, int option, int64_t *value) {
    return aclrtGetSysParamOpt(option, value);
}

/* Settings, logs and the ends of things, on which no test depends. */
#define IGNORED(name)                                                                              \
    DEFINE(int, name, void) {                                                                      \
        return 0;                                                                                  \
    }
#define GIVES_HANDLE(name)                                                                         \
    DEFINE(void *, name, void) {                                                                   \
        return probe;                                                                              \
    }
/* torch_npu is linked against these, and must not get far enough to call one. */
#define ABSENT(name)                                                                               \
    DEFINE(void, name, void) {                                                                     \
        (void)fputs("the stand-in for CANN does not model " #name "\n", stderr);                   \
        abort();                                                                                   \
    }
#include "cann_names.h"
