/* What the two stand-in tools know. A call that breaks the rules for heaps and regions aborts. */
#ifndef TESTS_OBSERVE_TOOL_MODEL_H
#define TESTS_OBSERVE_TOOL_MODEL_H

#include "ranges.h"

#define TOOL_EXPORT __attribute__((visibility("default")))

typedef struct tool_model {
    ranges heaps, regions;
    int64_t regions_ever, domains, attachments;
    char domain[32];
    /* The rest is msMemScope's. `regions` are those of its caching domain. */
    ranges workspaces;
    int64_t reserved_total, workspace_total, workspaces_ever;
    int64_t steps_begun, steps_ended;
    ranges of_this_step, of_earlier_steps; /* live blocks that its leak rule watches */
    int64_t leaked_bytes;                  /* the most that the end of a step has found */
} tool_model;

TOOL_EXPORT extern tool_model tool;

void *tool_create_domain(const char *name);
void tool_check_domain(const void *domain);
/* A heap's handle is its address. */
void *tool_add_heap(range heap);
void tool_remove_heap(void *handle);
void tool_add_region(void *heap, range region);

#endif
