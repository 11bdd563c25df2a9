/* Finds the functions of mstx, Ascend's annotation interface. The structs follow
 * ms_tools_ext_mem.h, with their padding spelled out so that no byte reaches a tool unset. */
#ifndef TH_OBSERVE_TOOLS_MSTX_LIBRARY_H
#define TH_OBSERVE_TOOLS_MSTX_LIBRARY_H

#include "base/compiler.h"

/* Every enumeration that we pass is 0: a sub-allocator, virtual addresses, a pointer. */
typedef struct th_mstx_range {
    uint32_t device, padding;
    const void *start;
    uint64_t size;
} th_mstx_range;

typedef struct th_mstx_heap {
    uint32_t usage, type;
    const th_mstx_range *range;
} th_mstx_heap;

typedef struct th_mstx_new_regions {
    void *heap;
    uint32_t type, padding;
    size_t count;
    const th_mstx_range *ranges;
    void **handles;
} th_mstx_new_regions;

typedef struct th_mstx_reference {
    uint32_t type, padding;
    const void *pointer;
} th_mstx_reference;

typedef struct th_mstx_old_regions {
    size_t count;
    const th_mstx_reference *references;
} th_mstx_old_regions;

/* Any of these may be NULL. */
typedef struct th_mstx {
    void *(*domain_create)(const char *name);
    void *(*heap_register)(void *domain, const th_mstx_heap *heap);
    void (*heap_unregister)(void *domain, void *heap);
    void (*regions_register)(void *domain, const th_mstx_new_regions *regions);
    void (*regions_unregister)(void *domain, const th_mstx_old_regions *regions);
    uint64_t (*range_start)(const char *name, void *stream);
    void (*range_end)(uint64_t range);
} th_mstx;

/* Whether the process was started under a tool that uses mstx. */
bool th_mstx_tool_is_attached(void);
/* The first call looks the functions up. NULL if no heap or region could be reported, which passes
 * without a warning if `is_quiet`: a mere profiler has no use for them. */
const th_mstx *th_mstx_load(bool is_quiet);

#endif
