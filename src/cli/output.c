#include "cli/output.h"

#include "cli/commands.h"

#include <stdarg.h>
#include <stdio.h>

int th_print_error(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    fputs("tallyheap: ", stderr);
    vfprintf(stderr, format, arguments);
    fputc('\n', stderr);
    va_end(arguments);
    return TH_EXIT_BAD_INPUT;
}

bool th_print_json(json_t *document) {
    bool written = document && json_dumpf(document, stdout, JSON_INDENT(2)) == 0;
    json_decref(document);
    if (written)
        putchar('\n');
    else
        th_print_error("cannot write the result as JSON");
    return written;
}
