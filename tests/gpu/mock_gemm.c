/* cuBLAS's product, with its checks of the leading dimensions. */
#include "tests/gpu/mock.h"

#include "common/half.h"

#include <stdlib.h>

/* A dense, column-major copy of a factor, as the product sees it. */
static float *widen(struct gemm_matrix factor, int64_t batch, int64_t rows, int64_t columns, bool bf16)
{
    const uint16_t *halves = (const uint16_t *)factor.data + batch * factor.batch_stride;
    float *values = calloc((size_t)(rows * columns), sizeof *values);
    if (!values || factor.leading < (factor.transposed ? columns : rows))
        abort();
    for (int64_t j = 0; j < columns; j++)
        for (int64_t i = 0; i < rows; i++) {
            uint16_t half = halves[factor.transposed ? i * factor.leading + j : j * factor.leading + i];
            values[j * rows + i] = bf16 ? bf16_widen(half) : f16_widen(half);
        }
    return values;
}

/* Checks of alignment would keep it from being vectorized. */
__attribute__((no_sanitize("alignment"))) static void add_column(const float *restrict a, const float *b, int64_t m,
                                                                 int64_t k, float alpha, float *restrict c)
{
    int64_t at = 0;
    for (; at + 4 <= k; at += 4, a += 4 * m)
        for (int64_t i = 0; i < m; i++)
            c[i] += alpha * (a[i] * b[at] + a[m + i] * b[at + 1] + a[2 * m + i] * b[at + 2] + a[3 * m + i] * b[at + 3]);
    for (; at < k; at++, a += m)
        for (int64_t i = 0; i < m; i++)
            c[i] += alpha * (a[i] * b[at]);
}

void mock_run_gemm(const struct gemm *gemm)
{
    if (gemm->c.leading < gemm->m)
        abort();
    for (int64_t batch = 0; batch < gemm->batches; batch++) {
        float *a = widen(gemm->a, batch, gemm->m, gemm->k, gemm->bf16);
        float *b = widen(gemm->b, batch, gemm->k, gemm->n, gemm->bf16);
        for (int64_t j = 0; j < gemm->n; j++) {
            float *c = (float *)gemm->c.data + batch * gemm->c.batch_stride + j * gemm->c.leading;
            for (int64_t i = 0; i < gemm->m; i++)
                c[i] = gemm->beta != 0 ? gemm->beta * c[i] : 0;
            add_column(a, b + j * gemm->k, gemm->m, gemm->k, gemm->alpha, c);
        }
        free(b);
        free(a);
    }
}
