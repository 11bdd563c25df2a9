#include "opencl/kernels.h"

enum { WORKERS = 64 };

/* PoCL's compiler keeps memory to the end of the process. */
__attribute__((visibility("default"))) const char *__lsan_default_suppressions(void);
const char *__lsan_default_suppressions(void) {
    return "leak:libpocl\nleak:libLLVM\nleak:libclang-cpp\n";
}

static const char *program_text =
    "#define EACH_WORD for (uint i = get_global_id(0); i < words; i += get_global_size(0))\n"
    "uint first(uint seed, uint i) { return seed * 2654435761u + i; }\n"
    "uint next(uint word) { return word * 1664525u + 1013904223u; }\n"
    "kernel void write_words(global uint *at, uint words, uint seed) {\n"
    "    EACH_WORD at[i] = first(seed, i);\n"
    "}\n"
    "kernel void scramble(global const uint *at, uint words, global uint *to) {\n"
    "    EACH_WORD to[i] = next(at[i]);\n"
    "}\n"
    "kernel void compare(global const uint *at, uint words, uint seed, uint rounds,\n"
    "                    global uint *counts) {\n"
    "    uint wrong = 0;\n"
    "    EACH_WORD {\n"
    "        uint word = first(seed, i);\n"
    "        for (uint round = 0; round < rounds; round++) word = next(word);\n"
    "        wrong += at[i] != word;\n"
    "    }\n"
    "    atomic_add(&counts[0], get_global_id(0) == 0);\n"
    "    atomic_add(&counts[1], wrong);\n"
    "}\n";

/* A buffer would make the driver order the two queues, so the counts are shared memory too. */
static void clear_counts(const workshop *shop) {
    const cl_uint zero = 0;
    assert_cl(clEnqueueSVMMemFill(shop->queues[0], shop->counts, &zero, sizeof zero,
                                  2 * sizeof(comparisons), 0, NULL, NULL));
    assert_cl(clFinish(shop->queues[0]));
}

static cl_kernel kernel_named(cl_program program, const char *name) {
    cl_int code = CL_SUCCESS;
    cl_kernel kernel = clCreateKernel(program, name, &code);
    assert_cl(code);
    return kernel;
}

static void equip(workshop *shop) {
    cl_int code = CL_SUCCESS;
    for (size_t i = 0; i < COUNT_OF(shop->queues); i++) {
        shop->queues[i] = clCreateCommandQueueWithProperties(shop->context, shop->device, 0, &code);
        assert_cl(code);
    }
    cl_program program = clCreateProgramWithSource(shop->context, 1, &program_text, NULL, &code);
    assert_cl(code);
    assert_cl(clBuildProgram(program, 1, &shop->device, "", NULL, NULL));
    shop->write = kernel_named(program, "write_words");
    shop->scramble = kernel_named(program, "scramble");
    shop->compare = kernel_named(program, "compare");
    assert_cl(clReleaseProgram(program));
    shop->counts = clSVMAlloc(shop->context, CL_MEM_READ_WRITE, 2 * sizeof(comparisons), 0);
    assert_non_null(shop->counts);
    clear_counts(shop);
}

workshop workshop_beside(cl_command_queue queue) {
    workshop shop = {0};
    assert_cl(
        clGetCommandQueueInfo(queue, CL_QUEUE_DEVICE, sizeof(cl_device_id), &shop.device, NULL));
    assert_cl(
        clGetCommandQueueInfo(queue, CL_QUEUE_CONTEXT, sizeof(cl_context), &shop.context, NULL));
    assert_cl(clRetainContext(shop.context));
    equip(&shop);
    return shop;
}

workshop workshop_on_first_device(void) {
    workshop shop = {0};
    cl_platform_id platform = NULL;
    cl_int code = CL_SUCCESS;
    assert_cl(clGetPlatformIDs(1, &platform, NULL));
    assert_cl(clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, 1, &shop.device, NULL));
    shop.context = clCreateContext(NULL, 1, &shop.device, NULL, NULL, &code);
    assert_cl(code);
    equip(&shop);
    return shop;
}

void workshop_close(workshop *shop) {
    clSVMFree(shop->context, shop->counts);
    assert_cl(clReleaseKernel(shop->write));
    assert_cl(clReleaseKernel(shop->scramble));
    assert_cl(clReleaseKernel(shop->compare));
    assert_cl(clReleaseCommandQueue(shop->queues[0]));
    assert_cl(clReleaseCommandQueue(shop->queues[1]));
    assert_cl(clReleaseContext(shop->context));
}

static void set_number(cl_kernel kernel, cl_uint position, size_t number) {
    const cl_uint value = (cl_uint)number;
    assert_cl(clSetKernelArg(kernel, position, sizeof value, &value));
}

static void launch(const workshop *shop, int queue, cl_kernel kernel, pattern memory) {
    const size_t workers = WORKERS;
    assert_cl(clSetKernelArgSVMPointer(kernel, 0, memory.start));
    set_number(kernel, 1, memory.words);
    assert_cl(clEnqueueNDRangeKernel(shop->queues[queue], kernel, 1, NULL, &workers, &workers, 0,
                                     NULL, NULL));
}

void queue_write(const workshop *shop, int queue, pattern target) {
    set_number(shop->write, 2, target.seed);
    launch(shop, queue, shop->write, target);
}

pattern queue_scramble(const workshop *shop, int queue, void *target, pattern source) {
    assert_cl(clSetKernelArgSVMPointer(shop->scramble, 2, target));
    launch(shop, queue, shop->scramble, source);
    return (pattern){target, source.words, source.seed, source.rounds + 1};
}

void queue_compare(const workshop *shop, int queue, pattern expected) {
    set_number(shop->compare, 2, expected.seed);
    set_number(shop->compare, 3, expected.rounds);
    assert_cl(clSetKernelArgSVMPointer(shop->compare, 4, &shop->counts[queue]));
    launch(shop, queue, shop->compare, expected);
}

comparisons collect(const workshop *shop) {
    comparisons counts[2];
    assert_cl(clFinish(shop->queues[1]));
    assert_cl(clEnqueueSVMMemcpy(shop->queues[0], CL_TRUE, counts, shop->counts, sizeof counts, 0,
                                 NULL, NULL));
    clear_counts(shop);
    return (comparisons){counts[0].blocks + counts[1].blocks,
                         counts[0].wrong_words + counts[1].wrong_words};
}

cl_event close_gate(const workshop *shop, int queue) {
    cl_int code = CL_SUCCESS;
    cl_event gate = clCreateUserEvent(shop->context, &code);
    assert_cl(code);
    assert_cl(clEnqueueBarrierWithWaitList(shop->queues[queue], 1, &gate, NULL));
    return gate;
}

void open_gate(cl_event gate) {
    assert_cl(clSetUserEventStatus(gate, CL_COMPLETE));
    assert_cl(clReleaseEvent(gate));
}

cl_event mark(const workshop *shop, int queue) {
    cl_event event = NULL;
    assert_cl(clEnqueueMarkerWithWaitList(shop->queues[queue], 0, NULL, &event));
    return event;
}

void follow(const workshop *shop, int queue, int earlier) {
    cl_event event = mark(shop, earlier);
    assert_cl(clFlush(shop->queues[earlier]));
    assert_cl(clEnqueueBarrierWithWaitList(shop->queues[queue], 1, &event, NULL));
    assert_cl(clReleaseEvent(event));
}
