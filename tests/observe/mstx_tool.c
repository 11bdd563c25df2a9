/* Plays libms_tools_ext.so, or a tool that is injected. It reads structs by their documented
 * offsets, and treats the domain ptaCaching as msMemScope does. */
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

TOOL_EXPORT void *mstxDomainCreateA(const char *name) {
    return tool_create_domain(name);
}

TOOL_EXPORT void *mstxMemHeapRegister(void *domain, const void *heap) {
    tool_check_domain(domain);
    require(word_at(heap, 0) == 0);
    const range whole = read_range(pointer_at(heap, 8));
    tool.reserved_total = (int64_t)whole.size;
    return is_msmemscope() ? NULL : tool_add_heap(whole);
}

TOOL_EXPORT void mstxMemHeapUnregister(void *domain, void *heap) {
    tool_check_domain(domain);
    tool_remove_heap(heap);
}

TOOL_EXPORT void mstxMemRegionsRegister(void *domain, const void *batch) {
    tool_check_domain(domain);
    require(word_at(batch, 8) == 0 && word_at(batch, 16) == 1 && pointer_at(batch, 32));
    const range region = read_range(pointer_at(batch, 24));
    if (is_msmemscope()) {
        ranges_add(&tool.regions, region);
        tool.regions_ever++;
    } else {
        tool_add_region((void *)(uintptr_t)word_at(batch, 0), region);
    }
}

TOOL_EXPORT void mstxMemRegionsUnregister(void *domain, const void *batch) {
    tool_check_domain(domain);
    require(word_at(batch, 0) == 1 && word_at(pointer_at(batch, 8), 0) == 0);
    (void)ranges_remove(&tool.regions, word_at(pointer_at(batch, 8), 8));
}

TOOL_EXPORT uint64_t mstxRangeStartA(const char *name, void *stream) {
    require(strcmp(name, "step start") == 0 && !stream && tool.steps_begun == tool.steps_ended);
    return (uint64_t)++tool.steps_begun;
}

#ifndef IS_INCOMPLETE
TOOL_EXPORT void mstxRangeEnd(uint64_t step) {
    require(step == (uint64_t)++tool.steps_ended);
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
