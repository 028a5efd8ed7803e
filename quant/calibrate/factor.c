#include "quant/calibrate/factor.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#define BLOCK MAX_PANEL

/* Shares of the diagonal that are added to it: always, and for each column per token. */
#define DAMPING 0.05F
#define SPARSE_DAMPING 2.0F

/* Likewise of the mean diagonal: always, since other text will excite other channels, and for one token. */
#define FLOOR 0.02F
#define SPARSE_FLOOR 8.0F

/* A prior counts as this many tokens for each column. */
#define PRIOR_TOKENS 2.0F

#define MAX_RETRIES 6

struct blend {
    struct factor_request request;
    float own, prior; /* multipliers */
    float damping, floor;
};

static struct blend blend_of(struct factor_request request, int64_t columns)
{
    double own = request.moments->tokens;
    double prior = request.prior ? MIN(request.prior->tokens, PRIOR_TOKENS * (double)columns) : 0;
    double tokens = MAX(own + prior, 1);
    return (struct blend){
        request,
        own > 0 ? (float)(own / tokens / request.moments->mean_diagonal) : 0,
        request.prior && prior > 0 ? (float)(prior / tokens / request.prior->mean_diagonal) : 0,
        (float)(DAMPING + SPARSE_DAMPING * (double)columns / tokens),
        (float)(FLOOR + SPARSE_FLOOR / tokens),
    };
}

static inline float blended(const struct blend *blend, int64_t i, int64_t j)
{
    return blend->own * moments_square(blend->request.moments, i, j) +
           (blend->prior > 0 ? blend->prior * moments_square(blend->request.prior, i, j) : 0);
}

struct ranked_column {
    float energies[3]; /* of its block, of its group and its run */
    int32_t numbers[3], column;
};

static int by_energy(const void *a, const void *b)
{
    const struct ranked_column *x = a, *y = b;
    for (int level = 0; level < 3; level++)
        if (x->numbers[level] != y->numbers[level])
            return x->energies[level] == y->energies[level]  ? x->numbers[level] - y->numbers[level]
                   : x->energies[level] < y->energies[level] ? -1
                                                             : 1;
    return x->column - y->column;
}

/* The columns that matter most are rounded first, while most others are still free to make up for them. */
static void order_columns(struct factor *factor, const struct blend *blend)
{
    const int32_t *sources = blend->request.sources;
    const int64_t sizes[] = {blend->request.runs.block, blend->request.runs.group, blend->request.runs.run};
    struct ranked_column *ranked = alloc_zeroed((size_t)factor->columns, sizeof *ranked);
    for (int64_t i = 0; i < factor->columns; i++)
        factor->diagonal[i] = blended(blend, sources ? sources[i] : i, sources ? sources[i] : i);
    for (int level = 0; level < 3; level++)
        for (int64_t first = 0; first < factor->columns; first += sizes[level]) {
            float energy = 0;
            for (int64_t i = first; i < first + sizes[level]; i++)
                energy += factor->diagonal[i];
            for (int64_t i = first; i < first + sizes[level]; i++) {
                ranked[i].energies[level] = energy;
                ranked[i].numbers[level] = (int32_t)first;
                ranked[i].column = (int32_t)i;
            }
        }
    qsort(ranked, (size_t)factor->columns, sizeof *ranked, by_energy);
    for (int64_t p = 0; p < factor->columns; p++) {
        factor->order[p] = ranked[p].column;
        factor->inputs[p] = sources ? sources[factor->order[p]] : factor->order[p];
    }
    free(ranked);
}

/* The damped H, on and above the diagonal. Positions that only fill the last block get the identity. */
static void fill(struct factor *factor, const struct blend *blend)
{
    struct panels matrix = factor->triangle;
#pragma omp parallel for schedule(dynamic, 16)
    for (int64_t p = 0; p < matrix.rows; p++) {
        *panels_at(matrix, p, p) =
            p < factor->columns ? (factor->diagonal[factor->order[p]] + blend->floor) * (1 + blend->damping) : 1;
        for (int64_t q = p + 1; q < factor->columns; q++)
            *panels_at(matrix, p, q) = blended(blend, factor->inputs[p], factor->inputs[q]);
    }
}

/* The row operations that turn the diagonal block at `first` into its Cholesky factor, as a matrix. The block itself
 * becomes the identity. Returns false if it is not positive definite. */
static bool eliminate_block(struct panels matrix, int64_t first, struct panels operations)
{
    float rows[BLOCK][2 * BLOCK] = {0};
    for (int i = 0; i < BLOCK; i++) {
        rows[i][BLOCK + i] = 1;
        for (int j = 0; j < BLOCK; j++) {
            float *entry = panels_at(matrix, first + i, first + j);
            rows[i][j] = *entry;
            *entry = (float)(i == j);
        }
    }
    for (int j = 0; j < BLOCK; j++) {
        if (!(rows[j][j] > 0))
            return false;
        float inverse = 1 / sqrtf(rows[j][j]);
        for (int k = j; k <= BLOCK + j; k++)
            rows[j][k] *= inverse;
        for (int i = j + 1; i < BLOCK; i++) {
            float multiple = rows[j][i];
#pragma omp simd
            for (int k = i; k <= BLOCK + j; k++)
                rows[i][k] -= multiple * rows[j][k];
        }
        for (int k = 0; k < BLOCK; k++)
            *panels_at(operations, j, k) = rows[j][BLOCK + k];
    }
    return true;
}

/* Cholesky's row operations on [H | I] give [R | T]. The two triangles share one square, and R is dropped as it goes.
 */
static bool eliminate(struct panels matrix, const struct panel_kernels *kernels)
{
    float room[BLOCK * BLOCK];
    struct panels operations = {room, BLOCK, BLOCK >> matrix.shift, matrix.shift};
    size_t bytes = sizeof(float) * BLOCK << matrix.shift;
    for (int64_t first = 0, end = BLOCK; first < matrix.rows; first = end, end += BLOCK) {
        if (!eliminate_block(matrix, first, operations))
            return false;
#pragma omp parallel
        {
#pragma omp for schedule(dynamic)
            for (int64_t panel = 0; panel < matrix.count; panel++) {
                alignas(64) float before[BLOCK * MAX_PANEL];
                float *rows = panel_row(matrix, panel, first);
                memcpy(before, rows, bytes);
                memset(rows, 0, bytes);
                kernels->multiply(&(struct panel_product){operations, false, before, rows, {0, BLOCK}, {0, BLOCK}, 1});
            }
#pragma omp for schedule(dynamic)
            for (int64_t panel = 0; panel < matrix.count; panel++) {
                int64_t past = (panel + 1) << matrix.shift;
                float *rows = panel_row(matrix, panel, 0);
                kernels->multiply(&(struct panel_product){matrix,
                                                          true,
                                                          rows,
                                                          rows,
                                                          {end, past <= end ? matrix.rows : past},
                                                          {first, end},
                                                          -1,
                                                          threads_for_each(matrix.count)});
            }
#pragma omp for nowait
            for (int64_t panel = end >> matrix.shift; panel < matrix.count; panel++)
                memset(panel_row(matrix, panel, first), 0, bytes);
        }
    }
    return true;
}

bool factor_make(struct factor *factor, enum isa isa, struct factor_request request, struct error *err)
{
    int64_t columns = factor->columns = request.moments->squares.rows, size = round_up(columns, BLOCK);
    struct blend blend = blend_of(request, columns);
    factor->order = alloc_resized(factor->order, 2 * (size_t)columns, sizeof *factor->order);
    factor->inputs = factor->order + columns;
    factor->diagonal = alloc_resized(factor->diagonal, (size_t)columns, sizeof *factor->diagonal);
    factor->unit = blend.own;
    order_columns(factor, &blend);
    for (int retry = 0; retry < MAX_RETRIES; retry++) {
        if (!panels_reserve(&factor->triangle, &factor->memory, isa, size, size, err))
            return false;
        fill(factor, &blend);
        if (eliminate(factor->triangle, panel_kernels_for(isa)))
            return true;
        blend.damping *= 8;
    }
    return fail(err, "the moments of its inputs cannot be factored; the model is broken");
}

void factor_apply(const struct factor *factor, enum isa isa, bool transposed, const float *in, float *out, int threads)
{
    for (int64_t first = 0; first < factor->columns; first += 2 * BLOCK) {
        struct range depth = {first, MIN(first + 2 * BLOCK, factor->columns)};
        struct range rows = {transposed ? 0 : first, transposed ? depth.end : factor->columns};
        panel_kernels_for(isa)->multiply(
            &(struct panel_product){factor->triangle, transposed, in, out, rows, depth, 1, threads});
    }
}

void factor_free(struct factor *factor)
{
    free(factor->order);
    free(factor->diagonal);
    buffer_free(&factor->memory);
    *factor = (struct factor){0};
}
