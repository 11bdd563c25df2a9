#include "cli/output.h"

#include "base/escape.h"
#include "cli/commands.h"

#include <stdio.h>
#include <stdlib.h>

void th_write_error(const char *format, va_list arguments) {
    char *text = NULL;
    bool is_made = vasprintf(&text, format, arguments) >= 0;
    th_write_escaped(stderr, is_made ? text : format);
    if (is_made)
        free(text);
}

int th_print_error(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    fputs("tallyheap: ", stderr);
    th_write_error(format, arguments);
    fputc('\n', stderr);
    va_end(arguments);
    return TH_EXIT_BAD_INPUT;
}
