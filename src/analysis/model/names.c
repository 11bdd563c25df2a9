#include "analysis/model/names.h"

#include <stdlib.h>

enum { MAX_TEXT_BYTES = 1024 };

uint32_t th_names_add_text(th_trace_names *names, th_slice text) {
    char clean[MAX_TEXT_BYTES];
    size_t size = th_copy_as_utf8(text, clean, sizeof clean);
    if (!size)
        return 0;
    uint64_t key = th_hash_bytes(clean, size);
    for (size_t known; (known = th_key_map_get(&names->text_numbers, key)) != TH_NOWHERE; key++)
        if (strcmp(names->texts.items[known], clean) == 0)
            return (uint32_t)known + 1;
    th_key_map_set(&names->text_numbers, key, names->texts.count);
    const char *copy = memcpy(th_bump_take(&names->bump, size + 1), clean, size + 1);
    TH_APPEND(names->texts, copy);
    return (uint32_t)names->texts.count;
}

uint32_t th_names_add_frame(th_trace_names *names, th_trace_frame frame) {
    uint64_t key = th_hash_bytes(&frame, sizeof frame);
    for (size_t known; (known = th_key_map_get(&names->frame_numbers, key)) != TH_NOWHERE; key++)
        if (memcmp(&names->frames.items[known], &frame, sizeof frame) == 0)
            return (uint32_t)known;
    th_key_map_set(&names->frame_numbers, key, names->frames.count);
    TH_APPEND(names->frames, frame);
    return (uint32_t)names->frames.count - 1;
}

uint32_t th_names_add_call(th_trace_names *names, uint32_t callers, uint32_t frame) {
    uint64_t key = (uint64_t)callers << 32 | frame;
    size_t known = th_key_map_get(&names->stack_numbers, key);
    if (known != TH_NOWHERE)
        return (uint32_t)known;
    TH_APPEND(names->stacks, ((th_stack){frame, callers}));
    th_key_map_set(&names->stack_numbers, key, names->stacks.count);
    return (uint32_t)names->stacks.count;
}

uint32_t th_names_add_stack(th_trace_names *names, const uint32_t *frames, size_t depth) {
    uint32_t stack = 0;
    while (depth--)
        stack = th_names_add_call(names, stack, frames[depth]);
    return stack;
}

void th_names_release(th_trace_names *names) {
    th_bump_release(&names->bump);
    free((void *)names->texts.items);
    free(names->frames.items);
    free(names->stacks.items);
    th_key_map_release(&names->text_numbers);
    th_key_map_release(&names->frame_numbers);
    th_key_map_release(&names->stack_numbers);
    *names = (th_trace_names){0};
}
