#include "common.h"

#define CL_TARGET_OPENCL_VERSION 300
#include <CL/cl.h>

tally_stream stream;
void *block;
cl_command_queue queue;
cl_kernel kernel;
size_t count = 1024;
uint64_t size = 1024 * sizeof(cl_int);

void run_page(void) {
    const char *source = "kernel void number(global int *out) { out[get_global_id(0)] = 1; }";
    cl_platform_id platform = NULL;
    cl_device_id device = NULL;
    clGetPlatformIDs(1, &platform, NULL);
    clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, 1, &device, NULL);
    cl_context context = clCreateContext(NULL, 1, &device, NULL, NULL, NULL);
    queue = clCreateCommandQueueWithProperties(context, device, NULL, NULL);
    cl_program program = clCreateProgramWithSource(context, 1, &source, NULL, NULL);
    clBuildProgram(program, 1, &device, NULL, NULL, NULL);
    kernel = clCreateKernel(program, "number", NULL);
    run_examples();
    tally_default_free(block);
    if (kernel == NULL || clFinish(queue) != CL_SUCCESS)
        exit(1);
}
