/* What observers measure of activations. */
#include "engine/cuda/gpu.h"

#include <stdlib.h>

#define MOST_PIECES 32
#define PIECE_ROWS 128

bool gpu_add_squares(struct backend *backend, struct matrix input, const struct product *products, int count,
                     double *sums, struct error *err)
{
    struct device *gpu = gpu_of(backend);
    int64_t columns = input.columns, row_bytes = columns * (int64_t)sizeof *sums;
    double *shares = alloc_scratch(MOST_PIECES * row_bytes, err);
    bool ok = shares;
    for (const struct product *product = products; ok && product < products + count; product++, sums += columns) {
        int64_t pieces = MIN(divide_up(product->out.rows, PIECE_ROWS), MOST_PIECES);
        const int32_t *rows = gpu_put(gpu, 0, product->inputs, 4 * product->out.rows);
        double *found = gpu_scratch(gpu, 1, pieces * row_bytes);
        LAUNCH(gpu, squares, pieces * divide_up(columns, WARP),
               matrix_rows(input, product->inputs ? 0 : product->first_input, product->out.rows), rows, pieces, found);
        ok = gpu_get(gpu, found, pieces * row_bytes, shares, err);
        for (int64_t piece = 0; ok && piece < pieces; piece++)
            for (int64_t i = 0; i < columns; i++)
                sums[i] += shares[piece * columns + i];
    }
    free(shares);
    return ok;
}

static const struct weighted_row *put_rows(struct device *gpu, int slot, const struct weighted_row *rows, int64_t count)
{
    return gpu_put(gpu, slot, rows, count * (int64_t)sizeof *rows);
}

bool gpu_energies(struct backend *backend, struct samples samples, float *energies, struct error *err)
{
    struct device *gpu = gpu_of(backend);
    float *found = gpu_scratch(gpu, 1, 4 * samples.count);
    samples.rows = put_rows(gpu, 0, samples.rows, samples.count);
    LAUNCH(gpu, energies, samples.count, samples, found);
    return gpu_get(gpu, found, 4 * samples.count, energies, err);
}

void gpu_combine(struct backend *backend, const struct weighted_row *first, const struct weighted_row *second,
                 struct matrix out)
{
    struct device *gpu = gpu_of(backend);
    first = put_rows(gpu, 0, first, out.rows);
    second = put_rows(gpu, 1, second, out.rows);
    LAUNCH(gpu, combine, out.rows, first, second, out);
}

static struct gemm_matrix pack_samples(struct device *gpu, int slot, struct samples samples)
{
    uint16_t *bf16 = gpu_scratch(gpu, slot, 2 * samples.count * samples.columns);
    samples.rows = put_rows(gpu, 0, samples.rows, samples.count);
    LAUNCH(gpu, pack_samples, samples.count, samples, bf16);
    return (struct gemm_matrix){bf16, samples.columns};
}

void gpu_add_crossed(struct backend *backend, struct samples left, struct samples right, struct matrix sums)
{
    struct device *gpu = gpu_of(backend);
    struct gemm_matrix a = pack_samples(gpu, 1, right), b = left.rows == right.rows ? a : pack_samples(gpu, 2, left);
    b.transposed = true;
    gpu_gemm(gpu,
             (struct gemm){right.columns, left.columns, left.count, 1, a, b, {sums.data, sums.stride}, 1, 1, true});
}
