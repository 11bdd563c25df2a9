/* Plays libms_tools_ext.so, or a tool that is injected. It reads structs by their documented
 * offsets, and treats ptaCaching, ptaWorkspace and steps as msMemScope does. Paths are under its
 * csrc/. */
#include "tool_model.h"

#include "support/check.h"

#include <string.h>

static uint64_t word_at(const void *base, size_t offset) {
    uint64_t word = 0;
    memcpy(&word, (const char *)base + offset, sizeof word);
    return word;
}

static const void *pointer_at(const void *base, size_t offset) {
    return (const void *)(uintptr_t)word_at(base, offset);
}

static range read_range(const void *description) {
    require(word_at(description, 0) == 0); /* device 0, and clean padding */
    return (range){word_at(description, 8), word_at(description, 16)};
}

static bool is_msmemscope(void) {
    return strcmp(tool.domain, "ptaCaching") == 0;
}

static bool is_for_workspaces(const void *domain) {
    return domain == &tool.workspaces;
}

TOOL_EXPORT void *mstxDomainCreateA(const char *name) {
    return strcmp(name, "ptaWorkspace") == 0 ? &tool.workspaces : tool_create_domain(name);
}

/* The size replaces the domain's total (event_trace/memory_pool_trace/pta_*_pool_trace.cpp). */
TOOL_EXPORT void *mstxMemHeapRegister(void *domain, const void *heap) {
    require(word_at(heap, 0) == 0);
    const range whole = read_range(pointer_at(heap, 8));
    if (is_for_workspaces(domain)) {
        tool.workspace_total = (int64_t)whole.size;
        return NULL;
    }
    tool_check_domain(domain);
    tool.reserved_total = (int64_t)whole.size;
    return is_msmemscope() ? NULL : tool_add_heap(whole);
}

TOOL_EXPORT void mstxMemHeapUnregister(void *domain, void *heap) {
    tool_check_domain(domain);
    tool_remove_heap(heap);
}

TOOL_EXPORT void mstxMemRegionsRegister(void *domain, const void *batch) {
    require(word_at(batch, 8) == 0 && word_at(batch, 16) == 1 && pointer_at(batch, 32));
    const range region = read_range(pointer_at(batch, 24));
    if (is_for_workspaces(domain)) {
        ranges_add(&tool.workspaces, region);
        tool.workspaces_ever++;
        require(ranges_total(&tool.workspaces) <= tool.workspace_total);
        return;
    }
    tool_check_domain(domain);
    if (!is_msmemscope()) {
        tool_add_region((void *)(uintptr_t)word_at(batch, 0), region);
        return;
    }
    ranges_add(&tool.regions, region);
    tool.regions_ever++;
    /* The leak rule exempts workspaces and the first step (analysis/stepinner_analyzer.cpp). */
    if (tool.steps_begun > 1)
        ranges_add(&tool.of_this_step, region);
}

static void forget(ranges *set, uint64_t address) {
    if (ranges_touching(set, (range){address, 1}))
        (void)ranges_remove(set, address);
}

/* A second free, which the tool would subtract again, aborts here. */
TOOL_EXPORT void mstxMemRegionsUnregister(void *domain, const void *batch) {
    require(word_at(batch, 0) == 1 && word_at(pointer_at(batch, 8), 0) == 0);
    const uint64_t address = word_at(pointer_at(batch, 8), 8);
    if (is_for_workspaces(domain)) {
        (void)ranges_remove(&tool.workspaces, address);
        return;
    }
    tool_check_domain(domain);
    (void)ranges_remove(&tool.regions, address);
    forget(&tool.of_this_step, address);
    forget(&tool.of_earlier_steps, address);
}

/* Each such range is a step, whoever opens it (event_trace/event_report.cpp, SetStepInfo). */
TOOL_EXPORT uint64_t mstxRangeStartA(const char *name, void *stream) {
    require(strcmp(name, "step start") == 0 && !stream);
    for (size_t i = 0; i < tool.of_this_step.count; i++)
        ranges_add(&tool.of_earlier_steps, tool.of_this_step.items[i]);
    tool.of_this_step.count = 0;
    return (uint64_t)++tool.steps_begun;
}

#ifndef IS_INCOMPLETE
/* A block that has seen another step start is a leak (stepinner_analyzer.cpp, CheckNpuLeak). */
TOOL_EXPORT void mstxRangeEnd(uint64_t step) {
    require(step > 0 && step <= (uint64_t)tool.steps_begun);
    tool.steps_ended++;
    if (step == (uint64_t)tool.steps_begun &&
        ranges_total(&tool.of_earlier_steps) > tool.leaked_bytes)
        tool.leaked_bytes = ranges_total(&tool.of_earlier_steps);
}

typedef void (*function)(void);

TOOL_EXPORT int InitInjectionMstx(int (*get)(int module, function ***table, unsigned *size)) {
    const function ours[4][5] = {[1] = {[2] = (function)mstxRangeStartA, (function)mstxRangeEnd},
                                 [2] = {[1] = (function)mstxDomainCreateA},
                                 [3] = {[1] = (function)mstxMemHeapRegister,
                                        (function)mstxMemHeapUnregister,
                                        (function)mstxMemRegionsRegister,
                                        (function)mstxMemRegionsUnregister}};
    tool.attachments++;
    for (int module = 1; module <= 3; module++) {
        function **table = NULL;
        unsigned size = 0;
        require(get(module, &table, &size) == 0 && size >= 5);
        for (int id = 1; id < 5; id++)
            *table[id] = ours[module][id];
    }
    return 0;
}
#endif
