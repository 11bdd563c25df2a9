/* Text from a file or a command line must not steer the terminal. */
#ifndef TH_BASE_ESCAPE_H
#define TH_BASE_ESCAPE_H

#include <stdbool.h>
#include <stdio.h>

/* Writes each control character as \xNN. That includes U+0080 to U+009F, whether they are encoded
 * in UTF-8 or stand as single bytes. */
static inline void th_write_escaped(FILE *out, const char *text) {
    int tail = 0; /* the bytes that a UTF-8 character still needs */
    for (const unsigned char *c = (const unsigned char *)text; *c; c++) {
        if (c[0] == 0xc2 && c[1] >= 0x80 && c[1] < 0xa0) {
            c++;
            tail = 0;
        }
        const bool is_tail = tail > 0 && (*c & 0xc0) == 0x80;
        if (*c < ' ' || (*c >= 0x7f && *c < 0xa0 && !is_tail))
            (void)fprintf(out, "\\x%02x", *c);
        else
            (void)fputc(*c, out);
        tail = is_tail ? tail - 1 : (*c >= 0xc2) + (*c >= 0xe0) + (*c >= 0xf0);
    }
}

#endif
