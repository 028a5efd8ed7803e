#include "quant/squares.h"

#define ROWS_AT_ONCE 4

INLINE void add_rows(struct matrix input, const struct product *product, int64_t first, int count,
                     double *restrict sums)
{
    const float *rows[ROWS_AT_ONCE];
    for (int r = 0; r < count; r++)
        rows[r] = matrix_row(input, product_input(product, first + r));
    for (int64_t i = 0; i < input.columns; i++) {
        double sum = sums[i];
        UNROLL
        for (int r = 0; r < count; r++)
            sum += (double)rows[r][i] * rows[r][i];
        sums[i] = sum;
    }
}

static void add(struct matrix input, const struct product *product, double *sums)
{
    int64_t row = 0;
    for (; row + ROWS_AT_ONCE <= product->out.rows; row += ROWS_AT_ONCE)
        add_rows(input, product, row, ROWS_AT_ONCE, sums);
    for (; row < product->out.rows; row++)
        add_rows(input, product, row, 1, sums);
}

const struct square_kernels ISA_SYMBOL(square_kernels) = {add};
