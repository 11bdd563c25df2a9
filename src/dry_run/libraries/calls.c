#include "dry_run/libraries/calls.h"

#include <stdlib.h>

enum { cudaMemcpyDefault = 4 };

int cudaMemcpyAsync(void *to, const void *from, size_t size, int kind, void *stream);
int cudaMemsetAsync(void *to, int value, size_t size, void *stream);

char th_library_token;

void *th_library_allocate(size_t size) {
    void *memory = calloc(1, size);
    if (memory == NULL)
        th_dry_stop("the host has no memory left for a stand-in library");
    return memory;
}

void th_library_copy(void *to, const void *from, size_t size, void *stream) {
    if (size > 0 && to != from && cudaMemcpyAsync(to, from, size, cudaMemcpyDefault, stream) != 0)
        th_dry_stop("a library call was given an address that it cannot copy to or from");
}

void th_library_zero(void *on_device, size_t size, void *stream) {
    if (size > 0 && cudaMemsetAsync(on_device, 0, size, stream) != 0)
        th_dry_stop("a library call was given an output that is not on the device");
}

void th_library_count_up(void *on_device, int first, int length, int rows) {
    const size_t count = (size_t)length * (size_t)rows, size = count * sizeof(int);
    if (size == 0 || size > TH_LIBRARY_SMALL) {
        th_library_zero(on_device, size, NULL);
        return;
    }
    int *numbers = th_library_allocate(size);
    for (size_t i = 0; i < count; i++)
        numbers[i] = first + (int)(i % (size_t)length);
    th_library_copy(on_device, numbers, size, NULL);
    free(numbers);
}
