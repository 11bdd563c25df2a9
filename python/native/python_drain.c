/* A drain that is written in Python. When an exception leaves a ctypes callback, as a signal's can
 * before the callback's first line, its result is arbitrary. So it answers through a pointer. */
#include <tallyheap/pluggable.h>

#include <stdatomic.h>

typedef void (*python_drain)(int device, int32_t *is_drained);

static _Atomic(python_drain) current;

static int32_t drain(int device) {
    int32_t is_drained = 0;
    const python_drain callback = atomic_load(&current);
    callback(device, &is_drained);
    return is_drained;
}

TALLY_API void th_python_set_npu_drain(void (*callback)(int, int32_t *));

void th_python_set_npu_drain(python_drain callback) {
    atomic_store(&current, callback);
    tally_torch_npu_set_drain(drain);
}
