#ifndef TH_NUMPY_HANDLER_H
#define TH_NUMPY_HANDLER_H

#include <stddef.h>
#include <stdint.h>

/* The layout of PyDataMem_Handler, version 1. */
typedef struct numpy_handler {
    char name[127];
    uint8_t version;
    void *context;
    void *(*allocate)(void *context, size_t size);
    void *(*allocate_zeroed)(void *context, size_t count, size_t size);
    void *(*resize)(void *context, void *pointer, size_t size);
    void (*release)(void *context, void *pointer, size_t size);
} numpy_handler;

#endif
