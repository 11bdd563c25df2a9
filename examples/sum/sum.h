/* A sum reduction in two layers: a kernel that computes, and a front door that allocates. */
#ifndef EXAMPLES_SUM_H
#define EXAMPLES_SUM_H

#include <tallyheap/tallyheap.h>

typedef struct matrix {
    const float *values; /* row by row */
    uint64_t rows, columns;
} matrix;

/* Writes the sum of each row to `sums`. */
void sum_rows_into(matrix input, float *sums);
/* The same, into new memory that the caller frees with tally_default_free. */
tally_status sum_rows(matrix input, float **sums);

#endif
