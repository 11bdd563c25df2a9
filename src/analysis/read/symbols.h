/* Source lines for native frames, from the debug information in the programs and libraries that a
 * trace names. It needs libdw at build time. */
#ifndef TH_ANALYSIS_SYMBOLS_H
#define TH_ANALYSIS_SYMBOLS_H

#include "analysis/model/names.h"

/* It starts zeroed, but for the time. */
typedef struct th_symbols {
    uint64_t
        recorded_at_ns; /* since 1970. A file written later is another build, and is not read */
    TH_ARRAY(struct th_binary) binaries;
    th_key_map numbers;
} th_symbols;

/* Completes a frame whose file is a binary with what is known of `offset` in it. */
void th_symbolize(th_symbols *symbols, th_trace_names *names, uint64_t offset,
                  th_trace_frame *frame);
void th_symbols_release(th_symbols *symbols);

#endif
