/* PyCode_Addr2Line, with a cache: Python decodes a function's table of lines from its start each
 * time, which is most of the cost of a stack. */
#ifndef TH_PYTHON_LINES_H
#define TH_PYTHON_LINES_H

#include <stdint.h>

enum { TH_PYTHON_LINE_SLOTS = 1024 };

/* One thread's cache. It starts zeroed. */
typedef struct th_python_lines {
    struct {
        uint64_t key;
        int line;
    } slots[TH_PYTHON_LINE_SLOTS];
} th_python_lines;

/* Finds where a code object keeps its table, from an example. The caller holds the GIL. */
void th_python_lines_prepare(const void *code, const void *its_table);
/* Needs no GIL. */
int th_python_line(th_python_lines *cache, const void *code, int offset);

#endif
