/* What a build lacks when outside libraries were not found. pip hides the build's own warnings,
 * so the program has to say it. */
#ifndef TH_CLI_LEFT_OUT_H
#define TH_CLI_LEFT_OUT_H

#include "base/compiler.h"

#include <stdio.h>

#define TH_HAS_ALL_COMMANDS (TH_HAS_JANSSON && TH_HAS_ZLIB)

/* The function, or NULL where its file is not compiled. */
#if TH_HAS_ALL_COMMANDS
#define TH_IF_BUILT(function) function
#else
#define TH_IF_BUILT(function) NULL
#endif

/* Lists the missing libraries and the ways to get them. Prints nothing if none is missing. */
void th_print_missing_libraries(FILE *out);

/* Says that `feature` was left out and how to get it, and returns TH_EXIT_BAD_INPUT. */
int th_refuse_left_out(const char *feature);

#endif
