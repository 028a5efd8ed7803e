#include "quant/calibrate/panels.h"

#include "engine/cpu/tile_float.h"
#include "engine/cpu/weighted_row.h"

/* This many rows of the right panel stay in the cache while the left matrix goes by. */
#define SLAB 256

/* In multiply-adds. All tasks pass through one lock. */
#define LEAST_TASK_WORK (1 << 21)

#ifdef SIMD_BF16
#define TOKENS_PER_ROW 2
#else
#define TOKENS_PER_ROW 1
#endif

INLINE void multiply_slab(const struct panel_product *product, struct range depth, bool transposed, bool pairs)
{
    struct panels left = product->left;
    left.shift = __builtin_ctz(FLOAT_PANEL);
    int64_t step = transposed ? depth.end - depth.first : FLOAT_PANEL, end = product->rows.end;
    for (int64_t i = product->rows.first; i < end; i += FLOAT_INPUTS) {
        vfloat sums[FLOAT_INPUTS][FLOAT_VECTORS] = {0};
        for (int64_t k = depth.first; k < depth.end; k += step) {
            const float *inputs[FLOAT_INPUTS];
            for (int t = 0; t < FLOAT_INPUTS; t++)
                inputs[t] =
                    transposed ? panels_at(left, k, MIN(i + t, end - 1)) : panels_at(left, MIN(i + t, end - 1), k);
            tile_float((const vfloat *)product->right + k * FLOAT_VECTORS, MIN(step, depth.end - k), inputs,
                       transposed ? FLOAT_PANEL : 1, pairs, sums);
        }
        vfloat *out = (vfloat *)product->out + i * FLOAT_VECTORS;
        UNROLL
        for (int t = 0; t < FLOAT_INPUTS; t++) {
            UNROLL
            for (int v = 0; v < FLOAT_VECTORS; v++)
                if (i + t < end)
                    out[t * FLOAT_VECTORS + v] = v_fma(sums[t][v], v_all(product->scale), out[t * FLOAT_VECTORS + v]);
        }
    }
}

static void multiply_rows(const struct panel_product *product)
{
    for (int64_t k = product->depth.first; k < product->depth.end; k += SLAB) {
        struct range depth = {k, MIN(k + SLAB, product->depth.end)};
        if (product->packed && TOKENS_PER_ROW == 2)
            multiply_slab(product, depth, true, true);
        else if (product->transposed)
            multiply_slab(product, depth, true, false);
        else
            multiply_slab(product, depth, false, false);
    }
}

static void multiply(const struct panel_product *product)
{
    int64_t first = product->rows.first, rows = product->rows.end - first;
    int64_t work = rows * (product->depth.end - product->depth.first) * FLOAT_PANEL;
    int64_t tasks = MIN(product->threads, work / LEAST_TASK_WORK);
    if (tasks < 2) {
        multiply_rows(product);
        return;
    }
#pragma omp taskloop num_tasks(tasks)
    for (int64_t task = 0; task < tasks; task++) { /* NOLINT(clang-diagnostic-sign-compare): clang's own counter */
        struct panel_product part = *product;
        part.rows = (struct range){first + task * rows / tasks, first + (task + 1) * rows / tasks};
        multiply_rows(&part);
    }
}

static void pack(const struct weighted_row *tokens, int64_t columns, struct panels to, int64_t row)
{
    for (int64_t at = 0; at < columns; at += LANES) {
        vuint words = (vuint)(load_difference(tokens[0], at, columns) * tokens[0].weight);
#if TOKENS_PER_ROW == 2
        vuint second = (vuint)(load_difference(tokens[1], at, columns) * tokens[1].weight);
        words = (words + 0x8000) >> 16 | ((second + 0x8000) & 0xFFFF0000);
#endif
        v_store(panels_at(to, row, at), (vfloat)words);
    }
}

static void turn(const float *dense, int64_t rows, int64_t columns, float *panel)
{
    for (int v = 0; v < FLOAT_VECTORS; v++) {
        int64_t first = MIN(v * LANES, rows - 1);
        gather_lanes(dense + first * columns, 4 * columns, rows - first, columns, (vfloat *)panel + v, FLOAT_VECTORS);
    }
}

const struct panel_kernels ISA_SYMBOL(panel_kernels) = {__builtin_ctz(FLOAT_PANEL), TOKENS_PER_ROW, multiply, pack,
                                                        turn};
