/* What commands write: results on standard output, everything else on standard error. */
#ifndef TH_CLI_OUTPUT_H
#define TH_CLI_OUTPUT_H

#include "base/compiler.h"

/* Prints "tallyheap: MESSAGE" and returns TH_EXIT_BAD_INPUT. */
int th_print_error(const char *format, ...) TH_PRINTF(1);

#endif
