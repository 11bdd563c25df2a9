/* Pieces of a file's content, and messages about them. */
#ifndef TH_ANALYSIS_TEXT_H
#define TH_ANALYSIS_TEXT_H

#include "base/compiler.h"

#include <iconv.h>
#include <stdarg.h>
#include <string.h>

/* Borrowed bytes, with no terminator. */
typedef struct th_slice {
    const char *data;
    size_t size;
} th_slice;

#define TH_SLICE(literal) ((th_slice){literal, sizeof(literal) - 1})

static inline th_slice th_slice_of(const char *text) {
    return (th_slice){text, strlen(text)};
}

static inline th_slice th_slice_after(th_slice slice, size_t count) {
    return (th_slice){slice.data + count, slice.size - count};
}

static inline bool th_slice_starts(th_slice slice, th_slice prefix) {
    return slice.size >= prefix.size && memcmp(slice.data, prefix.data, prefix.size) == 0;
}

static inline bool th_slice_is(th_slice slice, const char *text) {
    return slice.size == strlen(text) && th_slice_starts(slice, (th_slice){text, slice.size});
}

static inline bool th_text_starts(const char *text, const char *prefix) {
    return strncmp(text, prefix, strlen(prefix)) == 0;
}

/* Reads the number in the first eight bytes, or in as many as there are. */
static inline uint64_t th_little_endian(th_slice bytes) {
    uint64_t number = 0;
    for (size_t i = th_min(bytes.size, sizeof number); i > 0; i--)
        number = number << 8 | (uint8_t)bytes.data[i - 1];
    return number;
}

/* Steps over `prefix` if the slice starts with it. */
bool th_slice_skip(th_slice *slice, th_slice prefix);
/* Steps over the first `part` and all before it, if the slice has one. */
bool th_slice_skip_past(th_slice *slice, th_slice part);

static inline bool th_slice_has(th_slice slice, const char *part) {
    return th_slice_skip_past(&slice, th_slice_of(part));
}

/* Drops white space, no-break spaces included, from both ends. */
th_slice th_slice_trim(th_slice slice);

/* Returns the text before the separator, and steps over both. */
th_slice th_slice_take_until(th_slice *text, char separator);

static inline th_slice th_slice_take_line(th_slice *text) {
    return th_slice_take_until(text, '\n');
}

bool th_slice_is_word(th_slice slice, const char *word); /* in any letter case */
/* Removes the first character and returns it as ASCII in lower case, so that wide forms and
 * no-break spaces equal the plain ones. 0 at the end of the text. */
char th_slice_take_plain(th_slice *text);

#define TH_REPLACEMENT "\xef\xbf\xbd"

/* Turns as much of `text` as fits into UTF-8, steps over it, and returns the size of the result. A
 * byte that is no character becomes TH_REPLACEMENT. An unfinished character is left in `text`. */
size_t th_decode(iconv_t decoder, th_slice *text, char *out, size_t room);
/* Copies what fits as valid UTF-8 without NUL, adds a terminator, and returns the length. */
size_t th_copy_as_utf8(th_slice text, char *copy, size_t capacity);

/* One sentence for the user, without a final stop. */
typedef struct th_message {
    char text[512];
} th_message;

th_message th_message_from(const char *format, va_list arguments)
    __attribute__((format(printf, 1, 0)));
th_message th_message_of(const char *format, ...) TH_PRINTF(1);
/* Sets the message and returns false. */
bool th_refuse(th_message *message, const char *format, ...) TH_PRINTF(2);

typedef struct th_excerpt {
    char text[64];
} th_excerpt;

/* The start of a slice in printable ASCII, safe for a terminal and for JSON. The text lasts to the
 * end of the calling expression. */
th_excerpt th_excerpt_of(th_slice slice);
#define TH_EXCERPT(slice) (th_excerpt_of(slice).text)

static inline const char *th_plural(uint64_t count) {
    return count == 1 ? "" : "s";
}

#endif
