#include "analysis/support/text.h"

#include <stdarg.h>
#include <stdio.h>

bool th_slice_skip(th_slice *slice, th_slice prefix) {
    if (!th_slice_starts(*slice, prefix))
        return false;
    *slice = th_slice_after(*slice, prefix.size);
    return true;
}

static bool is_blank(char c) {
    return c == ' ' || (c >= '\t' && c <= '\r');
}

th_slice th_slice_trim(th_slice slice) {
    const th_slice no_break = TH_SLICE("\xc2\xa0");
    while (slice.size) {
        if (is_blank(slice.data[0]))
            slice = th_slice_after(slice, 1);
        else if (is_blank(slice.data[slice.size - 1]))
            slice.size--;
        else if (slice.size >= 2 &&
                 th_slice_starts(th_slice_after(slice, slice.size - 2), no_break))
            slice.size -= 2;
        else if (!th_slice_skip(&slice, no_break))
            break;
    }
    return slice;
}

bool th_refuse(th_message *message, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(message->text, sizeof message->text, format, arguments);
    va_end(arguments);
    return false;
}

th_excerpt th_excerpt_of(th_slice slice) {
    th_excerpt excerpt = {0};
    size_t length = th_min(slice.size, sizeof excerpt.text - sizeof "...");
    for (size_t i = 0; i < length; i++) {
        char c = slice.data[i];
        excerpt.text[i] = (char)(c >= ' ' && c <= '~' ? c : '?');
    }
    if (length < slice.size)
        memcpy(excerpt.text + length, "...", sizeof "...");
    return excerpt;
}
