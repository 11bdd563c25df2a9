/* The texts, frames and stacks of a trace, each stored once and known by a number. Number 0 is the
 * empty text, and the stack with no frames. Texts are valid UTF-8, whatever the file held. */
#ifndef TH_ANALYSIS_NAMES_H
#define TH_ANALYSIS_NAMES_H

#include "analysis/support/key_map.h"
#include "analysis/support/memory.h"
#include "analysis/support/text.h"

/* Of a deeper stack, only the innermost frames are shown. */
enum { TH_MAX_STACK_DEPTH = 512 };

typedef struct th_trace_frame {
    uint32_t file, function; /* texts */
    uint32_t line;           /* 0 if unknown */
} th_trace_frame;

/* A stack is its innermost frame, and the stack of the callers. */
typedef struct th_stack {
    uint32_t frame, callers;
} th_stack;

/* A zeroed table is empty. */
typedef struct th_trace_names {
    th_bump bump;
    TH_ARRAY(const char *) texts;
    TH_ARRAY(th_trace_frame) frames;
    TH_ARRAY(th_stack) stacks;
    th_key_map text_numbers, frame_numbers, stack_numbers;
} th_trace_names;

uint32_t th_names_add_text(th_trace_names *names, th_slice text);
uint32_t th_names_add_frame(th_trace_names *names, th_trace_frame frame);
uint32_t th_names_add_call(th_trace_names *names, uint32_t callers, uint32_t frame);
/* `frames` has the innermost first. */
uint32_t th_names_add_stack(th_trace_names *names, const uint32_t *frames, size_t depth);
void th_names_release(th_trace_names *names);

static inline const char *th_names_text(const th_trace_names *names, uint32_t text) {
    return text ? names->texts.items[text - 1] : "";
}

static inline th_stack th_names_stack(const th_trace_names *names, uint32_t stack) {
    return names->stacks.items[stack - 1];
}

#endif
