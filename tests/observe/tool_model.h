/* What the two stand-in tools know. A call that breaks the rules for heaps and regions aborts. */
#ifndef TESTS_OBSERVE_TOOL_MODEL_H
#define TESTS_OBSERVE_TOOL_MODEL_H

#include "ranges.h"

#define TOOL_EXPORT __attribute__((visibility("default")))

typedef struct tool_model {
    ranges heaps, regions;
    int64_t reserved_total; /* as msMemScope would read it */
    int64_t regions_ever, domains, attachments, steps_begun, steps_ended;
    char domain[32];
} tool_model;

TOOL_EXPORT extern tool_model tool;

void *tool_create_domain(const char *name);
void tool_check_domain(const void *domain);
/* A heap's handle is its address. */
void *tool_add_heap(range heap);
void tool_remove_heap(void *handle);
void tool_add_region(void *heap, range region);

#endif
