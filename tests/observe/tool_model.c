#include "tool_model.h"

#include "support/check.h"

#include <stdio.h>
#include <stdlib.h>

tool_model tool;

void check_abort(const char *condition, const char *file, int line) {
    fprintf(stderr, "%s:%d: the tool expects %s\n", file, line, condition);
    abort();
}

void *tool_create_domain(const char *name) {
    tool.domains++;
    snprintf(tool.domain, sizeof tool.domain, "%s", name);
    return tool.domain;
}

void tool_check_domain(const void *domain) {
    require(domain == tool.domain);
}

void *tool_add_heap(range heap) {
    ranges_add(&tool.heaps, heap);
    return (void *)(uintptr_t)heap.address;
}

void tool_remove_heap(void *handle) {
    const range heap = {(uintptr_t)handle, ranges_remove(&tool.heaps, (uintptr_t)handle)};
    require(ranges_touching(&tool.regions, heap) == 0);
}

void tool_add_region(void *heap, range region) {
    const uint64_t start = (uintptr_t)heap;
    require(start <= region.address);
    const range from_heap = {start, region.address + region.size - start};
    require(ranges_touching(&tool.heaps, from_heap) == 1);
    require(ranges_covered(&tool.heaps, from_heap) == from_heap.size);
    ranges_add(&tool.regions, region);
    tool.regions_ever++;
}
