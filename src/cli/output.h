/* What commands write: results on standard output, everything else on standard error. */
#ifndef TH_CLI_OUTPUT_H
#define TH_CLI_OUTPUT_H

#include "base/compiler.h"

#include <stdarg.h>

/* Every message goes through this, since paths and arguments may hold control characters. */
void th_write_error(const char *format, va_list arguments) __attribute__((format(printf, 1, 0)));
/* Prints "tallyheap: MESSAGE" and returns TH_EXIT_BAD_INPUT. */
int th_print_error(const char *format, ...) TH_PRINTF(1);

#endif
