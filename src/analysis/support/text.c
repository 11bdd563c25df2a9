#include "analysis/support/text.h"

#include "analysis/support/memory.h"

#include <ctype.h>
#include <errno.h>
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
    while (slice.size)
        if (is_blank(slice.data[0]))
            slice = th_slice_after(slice, 1);
        else if (is_blank(slice.data[slice.size - 1]))
            slice.size--;
        else if (slice.size >= 2 &&
                 th_slice_starts(th_slice_after(slice, slice.size - 2), no_break))
            slice.size -= 2;
        else if (!th_slice_skip(&slice, no_break))
            break;
    return slice;
}

bool th_slice_skip_past(th_slice *slice, th_slice part) {
    const char *found = memmem(slice->data, slice->size, part.data, part.size);
    if (found)
        *slice = th_slice_after(*slice, (size_t)(found - slice->data) + part.size);
    return found != NULL;
}

th_slice th_slice_take_until(th_slice *text, char separator) {
    const char *end = memchr(text->data, separator, text->size);
    th_slice part = {text->data, end ? (size_t)(end - text->data) : text->size};
    *text = th_slice_after(*text, part.size + (end != NULL));
    return part;
}

bool th_slice_is_word(th_slice slice, const char *word) {
    return slice.size == strlen(word) && strncasecmp(slice.data, word, slice.size) == 0;
}

/* The converter is opened at its first use and kept. Both charsets are built into the C library, so
 * only a lack of memory can make that fail. */
static iconv_t from_utf8(iconv_t *kept, const char *charset) {
    if (!*kept)
        *kept = iconv_open(charset, "UTF-8");
    if ((intptr_t)*kept == -1)
        th_run_out_of_memory();
    return *kept;
}

/* Returns errno, or 0 once the text is used up. */
static int convert(iconv_t converter, th_slice *text, char **out, size_t *room) {
    union {
        const char *read_only;
        char *as_iconv_wants;
    } in = {text->data};
    size_t result = iconv(converter, &in.as_iconv_wants, &text->size, out, room);
    text->data = in.read_only;
    return result == (size_t)-1 ? errno : 0;
}

char th_slice_take_plain(th_slice *text) {
    static iconv_t converter;
    if (!text->size)
        return 0;
    char plain = text->data[0], *out = &plain;
    th_slice rest = {text->data, th_min(text->size, 4)};
    size_t room = 1;
    if (plain & 0x80)
        convert(from_utf8(&converter, "ASCII//TRANSLIT"), &rest, &out, &room);
    *text = th_slice_after(*text, th_max((size_t)(rest.data - text->data), 1));
    return (char)tolower((unsigned char)plain);
}

size_t th_decode(iconv_t decoder, th_slice *text, char *out, size_t room) {
    const th_slice replacement = TH_SLICE(TH_REPLACEMENT);
    char *end = out;
    while (convert(decoder, text, &end, &room) == EILSEQ && room >= replacement.size) {
        end = mempcpy(end, replacement.data, replacement.size);
        room -= replacement.size;
        *text = th_slice_after(*text, 1);
    }
    return (size_t)(end - out);
}

size_t th_copy_as_utf8(th_slice text, char *copy, size_t capacity) {
    static iconv_t decoder;
    size_t length = th_decode(from_utf8(&decoder, "UTF-8"), &text, copy, capacity - 1);
    /* glibc lets numbers beyond Unicode through, which JSON does not. */
    for (uint8_t *c = (uint8_t *)copy, *end = c + length; c < end; c++) {
        bool is_beyond = c[0] > 0xf4 || (c[0] == 0xf4 && c[1] >= 0x90);
        if (is_beyond || !*c)
            *c = '?';
        while (is_beyond && c + 1 < end && (c[1] & 0xc0) == 0x80)
            *++c = '?';
    }
    copy[length] = '\0';
    return length;
}

th_message th_message_from(const char *format, va_list arguments) {
    th_message whole, message;
    (void)vsnprintf(whole.text, sizeof whole.text, format, arguments);
    /* A long message may have been cut within a character. */
    th_copy_as_utf8(th_slice_of(whole.text), message.text, sizeof message.text);
    return message;
}

th_message th_message_of(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    th_message message = th_message_from(format, arguments);
    va_end(arguments);
    return message;
}

bool th_refuse(th_message *message, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    /* Not made valid UTF-8, so that an error can quote the very bytes of an argument. */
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
