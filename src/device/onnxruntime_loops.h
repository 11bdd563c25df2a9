/* Tells whether a thread is inside one of ONNX Runtime's parallel loops.
 *
 * No exception may leave such a loop. A helping thread would end, and the loop would wait for it
 * forever. The leading thread would free the memory that its helpers still write to. */
#ifndef TH_DEVICE_ONNXRUNTIME_LOOPS_H
#define TH_DEVICE_ONNXRUNTIME_LOOPS_H

#include "device/onnxruntime_api.h"
#include "observe/record/stacks.h"

#include <stdatomic.h>

/* One copy of ONNX Runtime has one of these, which lasts forever. Only `api` needs to be set. */
typedef struct th_ort_loops {
    const th_ort_api *api;
    _Atomic int state;
    size_t mark_count;
    void *marks[2 * TH_MAX_FRAMES]; /* return addresses that lie only inside a loop */
} th_ort_loops;

typedef enum th_ort_place {
    TH_ORT_OUTSIDE_LOOPS,
    TH_ORT_IN_LOOP,
    TH_ORT_PLACE_UNKNOWN
} th_ort_place;

/* The first call takes some milliseconds, in which it runs a session of its own. */
th_ort_place th_ort_find_place(th_ort_loops *loops);

#endif
