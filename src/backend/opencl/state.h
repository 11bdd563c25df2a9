/* What the files of the OpenCL backend share. */
#ifndef TH_BACKEND_OPENCL_STATE_H
#define TH_BACKEND_OPENCL_STATE_H

#include "backend/driver.h"
#include "backend/opencl/api.h"

#define TH_OPENCL_POINTER(result, name, ...) result (*name)(__VA_ARGS__);
typedef struct th_opencl_api {
    TH_OPENCL_FUNCTIONS(TH_OPENCL_POINTER)
} th_opencl_api;

extern th_opencl_api th_cl;

typedef struct th_opencl {
    th_cl_device device;
    th_cl_context context;
    th_cl_queue default_queue;
    uint64_t total_bytes;
    _Atomic uint64_t used_bytes;
    char identity[TH_IDENTITY_SIZE];
} th_opencl;

/* Words an OpenCL code, with the function that gave it. */
tally_status th_cl_result(const char *function, int32_t code);
#define TH_CL(function, ...) th_cl_result(#function, th_cl.function(__VA_ARGS__))
#define TH_CL_GET(function, object, key, result)                                                   \
    TH_CL(function, object, key, sizeof(__typeof__(*(result))), result, NULL)

tally_status th_opencl_create_queue(const th_opencl *self, th_cl_queue *queue);
/* Sets the callbacks for streams, events and work. */
void th_opencl_add_queues(tally_backend *backend);

#endif
