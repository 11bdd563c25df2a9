/* PyCode_Addr2Line, with a cache: Python decodes a function's table of lines from its start each
 * time, which is most of the cost of a stack. */
#ifndef TH_PYTHON_LINES_H
#define TH_PYTHON_LINES_H

/* Finds where a code object keeps its table, from an example. The caller holds the GIL. */
void th_python_lines_prepare(const void *code, const void *its_table);
/* Needs no GIL. */
int th_python_line(const void *code, int offset);

#endif
