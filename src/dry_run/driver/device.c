/* The one device and its one context, which is always current. */
#include "dry_run/driver/driver.h"
#include "dry_run/driver/properties.h"
#include "dry_run/driver/unknown.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

th_standin_state th_standin;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static atomic_bool is_retained;

void th_standin_lock(void) {
    pthread_mutex_lock(&lock);
}

int th_standin_unlock(int code) {
    pthread_mutex_unlock(&lock);
    return code;
}

void *th_standin_record(size_t size) {
    void *record = calloc(1, size);
    if (record == NULL)
        th_dry_stop("The host has no memory left for the stand-in GPU's records.");
    return record;
}

static void resume_parent(void) {
    (void)th_standin_unlock(0);
}

static void resume_child(void) {
    th_standin_leave_parents_memory();
    (void)th_standin_unlock(0);
}

static uint64_t bytes_in(const char *variable, uint64_t otherwise) {
    const char *text = getenv(variable);
    if (text == NULL)
        return otherwise;
    if (*text == '\0' || text[strspn(text, "0123456789")] != '\0')
        th_dry_stop(TH_DRY_CAPACITY_VARIABLE " and " TH_DRY_ROOM_VARIABLE
                                             " must be numbers of bytes.");
    return strtoull(text, NULL, 10);
}

__attribute__((constructor)) static void set_up(void) {
    const char *name = getenv(TH_DRY_CARD_VARIABLE);
    th_standin.card = th_gpu_card_find(name != NULL ? name : "a100-80");
    if (th_standin.card == NULL)
        th_dry_stop(TH_DRY_CARD_VARIABLE " names no card that the stand-in GPU knows.");
    th_standin.capacity = bytes_in(TH_DRY_CAPACITY_VARIABLE, th_standin.card->capacity);
    th_standin.room = bytes_in(TH_DRY_ROOM_VARIABLE, th_standin.capacity);
    (void)pthread_atfork(th_standin_lock, resume_parent, resume_child);
}

static int check(int device) {
    return device == 0 ? 0 : TH_CUDA_ERROR_INVALID_DEVICE;
}

/* A program hides every GPU with an empty list, or with one that starts with a negative number. Any
 * other list was written for another machine, so its first card is taken to be this one. */
int cuInit(unsigned flags) {
    (void)flags;
    const char *visible = getenv("CUDA_VISIBLE_DEVICES");
    return visible != NULL && (*visible == '\0' || *visible == '-') ? TH_CUDA_ERROR_NO_DEVICE : 0;
}

int cuDriverGetVersion(int *version) {
    *version = TH_GPU_DRIVER_VERSION;
    return 0;
}

int cuDeviceGetCount(int *count) {
    *count = 1;
    return 0;
}

int cuDeviceGet(int *device, int index) {
    *device = index;
    return check(index);
}

int cuDeviceGetName(char *name, int size, int device) {
    (void)snprintf(name, (size_t)size, "%s", th_standin.card->product_name);
    return check(device);
}

int cuDeviceTotalMem_v2(size_t *bytes, int device) {
    *bytes = th_standin.capacity;
    return check(device);
}

int cuDeviceGetAttribute(int *value, th_cu_attribute attribute, int device) {
    if (!th_gpu_attribute(th_standin.card, attribute, value))
        th_dry_stop_at_argument(__func__, attribute);
    if (attribute == TH_CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED)
        *value = !th_standin.lacks_virtual_memory;
    return check(device);
}

int cuDeviceGetUuid_v2(th_cu_uuid *uuid, int device) {
    memcpy(uuid->bytes, "tallyheap dryrun", sizeof uuid->bytes);
    return check(device);
}

TH_DRY_DEFINE(int, cuDeviceGetUuid, th_cu_uuid *uuid, int device) {
    return cuDeviceGetUuid_v2(uuid, device);
}

int cuDeviceCanAccessPeer(int *can_access, int device, int peer) {
    *can_access = 0;
    return check(device | peer);
}

int cuCtxEnablePeerAccess(th_cu_context peer, unsigned flags) {
    (void)peer, (void)flags;
    return TH_CUDA_ERROR_INVALID_DEVICE;
}

/* ---- The context ---- */

int cuCtxGetCurrent(th_cu_context *context) {
    *context = &th_standin;
    return 0;
}

int cuCtxSetCurrent(th_cu_context context) {
    return context == NULL || context == &th_standin ? 0 : TH_CUDA_ERROR_INVALID_VALUE;
}

int cuCtxPushCurrent_v2(th_cu_context context) {
    return cuCtxSetCurrent(context);
}

int cuCtxPopCurrent_v2(th_cu_context *context) {
    return context != NULL ? cuCtxGetCurrent(context) : 0;
}

int cuCtxGetDevice(int *device) {
    return cuDeviceGet(device, 0);
}

int cuStreamGetCtx(th_cu_stream stream, th_cu_context *context) {
    (void)stream;
    return cuCtxGetCurrent(context);
}

int cuDevicePrimaryCtxRetain(th_cu_context *context, int device) {
    is_retained = true;
    (void)cuCtxGetCurrent(context);
    return check(device);
}

int cuDevicePrimaryCtxRelease_v2(int device) {
    return check(device);
}

int cuDevicePrimaryCtxGetState(int device, unsigned *flags, int *is_active) {
    *flags = 0;
    *is_active = is_retained;
    return check(device);
}

/* By CUlimit: a thread's stack, the buffer of printf, and the heap of malloc. */
static _Atomic size_t limits[] = {1 << 10, 1 << 20, 8 << 20};

static _Atomic size_t *limit_at(const char *function, th_cu_limit limit) {
    if ((size_t)limit >= sizeof limits / sizeof *limits)
        th_dry_stop_at_argument(function, limit);
    return &limits[limit];
}

int cuCtxGetLimit(size_t *value, th_cu_limit limit) {
    *value = *limit_at(__func__, limit);
    return 0;
}

int cuCtxSetLimit(th_cu_limit limit, size_t value) {
    *limit_at(__func__, limit) = value;
    return 0;
}
