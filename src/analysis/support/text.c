#include "analysis/support/text.h"

#include <ctype.h>
#include <stdarg.h>
#include <stdio.h>
#include <strings.h>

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

th_slice th_slice_take_line(th_slice *text) {
    const char *end = memchr(text->data, '\n', text->size);
    th_slice line = {text->data, end ? (size_t)(end - text->data) : text->size};
    *text = th_slice_after(*text, line.size + (end != NULL));
    return line;
}

bool th_slice_is_word(th_slice slice, const char *word) {
    return slice.size == strlen(word) && strncasecmp(slice.data, word, slice.size) == 0;
}

char th_slice_take_plain(th_slice *text) {
    enum { FULL_WIDTH_OFFSET = 0xfee0 };
    if (!text->size)
        return 0;
    const uint8_t *bytes = (const uint8_t *)text->data;
    unsigned plain = bytes[0];
    size_t size = 1;
    if (plain == 0xa0) { /* in a Windows code page */
        plain = ' ';
    } else if (th_slice_starts(*text, TH_SLICE("\xc2\xa0"))) {
        plain = ' ';
        size = 2;
    } else if (plain >> 4 == 0xe && text->size >= 3) {
        unsigned code = (plain & 0xfU) << 12 | (bytes[1] & 0x3fU) << 6 | (bytes[2] & 0x3fU);
        bool is_space = code == 0x3000 || code == 0x202f || (code >= 0x2000 && code <= 0x200a);
        if (is_space || (code >= 0xff01 && code <= 0xff5e)) {
            plain = is_space ? ' ' : code - FULL_WIDTH_OFFSET;
            size = 3;
        }
    }
    *text = th_slice_after(*text, size);
    return (char)tolower((int)plain);
}

/* The length of the character that starts the text, or 0 if it is none. */
static size_t character_size(th_slice text) {
    static const uint32_t lowest[] = {0, 0, 0x80, 0x800, 0x10000};
    uint8_t lead = (uint8_t)text.data[0];
    if (lead < 0x80)
        return lead != 0;
    size_t size = lead >= 0xf0 ? 4 : lead >= 0xe0 ? 3 : 2;
    if (lead < 0xc0 || lead > 0xf4 || size > text.size)
        return 0;
    uint32_t code = lead & (0x7fU >> size);
    for (size_t i = 1; i < size; i++) {
        if ((text.data[i] & 0xc0) != 0x80)
            return 0;
        code = code << 6 | (text.data[i] & 0x3f);
    }
    return code >= lowest[size] && code <= 0x10ffff && (code < 0xd800 || code > 0xdfff) ? size : 0;
}

size_t th_copy_as_utf8(th_slice text, char *copy, size_t capacity) {
    size_t length = 0;
    while (text.size) {
        size_t size = character_size(text);
        th_slice character = size ? (th_slice){text.data, size} : TH_SLICE("\xef\xbf\xbd");
        if (length + character.size >= capacity)
            break;
        for (size_t i = 0; i < character.size; i++)
            copy[length++] = character.data[i];
        text = th_slice_after(text, th_max(size, 1));
    }
    copy[length] = '\0';
    return length;
}

th_message th_message_of(const char *format, ...) {
    th_message whole, message;
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(whole.text, sizeof whole.text, format, arguments);
    va_end(arguments);
    /* A long message may have been cut within a character. */
    th_copy_as_utf8(th_slice_of(whole.text), message.text, sizeof message.text);
    return message;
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
