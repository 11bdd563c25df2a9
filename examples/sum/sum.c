#include "sum.h"

#include <stddef.h>

void sum_rows_into(matrix input, float *sums) {
    for (uint64_t row = 0; row < input.rows; row++) {
        double sum = 0;
        for (uint64_t column = 0; column < input.columns; column++)
            sum += input.values[row * input.columns + column];
        sums[row] = (float)sum;
    }
}

tally_status sum_rows(matrix input, float **sums) {
    void *output = NULL;
    const tally_status status =
        tally_default_alloc(TALLY_CPU, input.rows * sizeof(float), 0, NULL, &output);
    *sums = output;
    if (status == TALLY_OK)
        sum_rows_into(input, *sums);
    return status;
}
