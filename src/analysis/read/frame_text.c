#include "analysis/read/frame_text.h"

/* Steps over "(12):" if the text starts with that. */
static bool skip_line_number(th_slice *text, uint32_t *line) {
    th_slice rest = *text;
    if (th_slice_take_plain(&rest) != '(')
        return false;
    uint64_t number = 0;
    size_t digits = 0;
    char c = th_slice_take_plain(&rest);
    for (; c >= '0' && c <= '9'; c = th_slice_take_plain(&rest), digits++)
        number = th_min(number * 10 + (uint64_t)(c - '0'), INT32_MAX);
    if (!digits || c != ')' || th_slice_take_plain(&rest) != ':')
        return false;
    *line = (uint32_t)number;
    *text = rest;
    return true;
}

th_trace_frame th_read_frame_text(th_trace_names *names, th_slice text) {
    th_trace_frame frame = {0};
    for (size_t at = 0; at < text.size; at++) {
        th_slice rest = th_slice_after(text, at);
        if (skip_line_number(&rest, &frame.line)) {
            frame.file = th_names_add_text(names, (th_slice){text.data, at});
            text = th_slice_trim(rest);
            break;
        }
    }
    frame.function = th_names_add_text(names, text);
    return frame;
}

uint32_t th_read_stack_text(th_trace_names *names, th_slice text, char separator) {
    uint32_t frames[TH_MAX_STACK_DEPTH];
    size_t depth = 0;
    while (text.size && depth < TH_MAX_STACK_DEPTH) {
        th_slice frame = th_slice_trim(th_slice_take_until(&text, separator));
        if (frame.size && !th_slice_is(frame, "N/A"))
            frames[depth++] = th_names_add_frame(names, th_read_frame_text(names, frame));
    }
    return th_names_add_stack(names, frames, depth);
}
