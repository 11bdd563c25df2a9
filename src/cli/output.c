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
