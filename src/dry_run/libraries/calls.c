#include "dry_run/libraries/calls.h"

#include <stdlib.h>

enum { cudaMemcpyHostToDevice = 1 };

int cudaMemcpyAsync(void *to, const void *from, size_t size, int kind, void *stream);
int cudaMemsetAsync(void *to, int value, size_t size, void *stream);

char th_library_token;

void *th_library_allocate(size_t size) {
    void *memory = calloc(1, size);
    if (memory == NULL)
        th_dry_stop("the host has no memory left for a stand-in library");
    return memory;
}

static void check(int error) {
    if (error != 0)
        th_dry_stop("a library call was given an output that is not on the device");
}

void th_library_zero(void *on_device, int count) {
    if (on_device != NULL && count > 0)
        check(cudaMemsetAsync(on_device, 0, (size_t)count * sizeof(int), NULL));
}

void th_library_count_up(void *on_device, int first, int length, int rows) {
    const size_t count = (size_t)length * (size_t)rows;
    if (on_device == NULL || count == 0)
        return;
    int *numbers = th_library_allocate(count * sizeof *numbers);
    for (size_t i = 0; i < count; i++)
        numbers[i] = first + (int)(i % (size_t)length);
    check(
        cudaMemcpyAsync(on_device, numbers, count * sizeof *numbers, cudaMemcpyHostToDevice, NULL));
    free(numbers);
}
