/* One matrix row in each lane: rows are transposed on the way in, solved block by block, and transposed back as bytes.
 */
#include "quant/solver.h"

#include "quant/solver_fit.h"

/* The stored fields of up to MAX_BLOCK columns. */
struct solution {
    vfloat d[MAX_GROUPS / 2][2]; /* of each block: d, dmin */
    vint scales[2 * MAX_GROUPS]; /* of a block that has them: the scales, then the mins */
    vint codes[MAX_BLOCK];
};

static void load_columns(const float *weights, int64_t rows, int64_t stride, int count, vfloat *x)
{
    for (int column = 0; column < count; column += LANES) {
        vfloat tile[LANES];
        UNROLL
        for (int row = 0; row < LANES; row++)
            tile[row] = v_load(weights + MIN(row, rows - 1) * stride + column);
        v_transpose(tile);
        memcpy(x + column, tile, sizeof tile);
    }
}

static void weigh_columns(const vfloat *x, const float *importance, int64_t first, int count, bool emphasis, vfloat *w)
{
    for (int i = 0; i < count; i++)
        w[i] = v_all(importance ? importance[first + i] : 1);
    if (!emphasis)
        return;

    vfloat squares[4] = {0};
    for (int i = 0; i < count; i += 4)
        for (int j = 0; j < 4; j++)
            squares[j] = v_fma(x[i + j], x[i + j], squares[j]);
    vfloat total = (squares[0] + squares[1]) + (squares[2] + squares[3]);
    vfloat per_mean_square = (float)count / (total + NEGLIGIBLE * NEGLIGIBLE);
    for (int i = 0; i < count; i++)
        w[i] *= v_sqrt(v_fma(x[i] * x[i], per_mean_square, v_all(1)));
}

/* To F16. Among subnormals it rounds away from zero, since a scale that is too small would clip its block. */
INLINE vfloat snap_scale(vfloat scale)
{
    vfloat nudge = (vfloat)(((vint)scale & INT32_MIN) | (vint)v_all(0x1p-25F));
    scale = v_if_less(v_abs(scale), v_all(0x1p-20F), scale + nudge, scale);
    return v_round_f16(v_clamp(scale, -F16_MAX, F16_MAX));
}

INLINE void assign_codes(const struct grid *grid, enum grid_kind kind, const vfloat *x, vfloat step, vfloat offset,
                         vint *codes)
{
    vfloat inverse = reciprocal(step);
    for (int i = 0; i < grid->group; i++) {
        vfloat t = (x[i] + offset) * inverse;
        codes[i] = kind == TABLE ? table_index(grid, t) : v_int(nearest_level(grid, kind, t)) + grid->zero;
    }
}

INLINE void solve_block(const struct grid *grid, enum grid_kind kind, const vfloat *x, const vfloat *w,
                        vfloat stored[2], vint *scales, vint *codes)
{
    struct group groups[MAX_GROUPS];
    struct fit fits[MAX_GROUPS];
    vfloat centred[MAX_BLOCK];
    vfloat d = v_all(0), dmin = v_all(0);
    for (int g = 0; g < grid->groups; g++) {
        group_prepare(grid, kind, x + g * grid->group, w + g * grid->group, centred + g * grid->group, &groups[g]);
        fits[g] = fit_group(grid, kind, &groups[g]);
        d = larger_magnitude(d, fits[g].step);
        dmin = larger_magnitude(dmin, fits[g].offset);
    }

    float extreme = grid->groups == 1 ? 1 : kind == AFFINE ? grid->scale_high : grid->scale_low;
    d = snap_scale(d / extreme);
    dmin = snap_scale(dmin / extreme);
    for (int g = 0; g < grid->groups; g++) {
        struct fit integers = {.step = v_all(1), .offset = v_all(1)};
        if (grid->groups > 1)
            integers = snap_group(grid, kind, &groups[g], fits[g], d, dmin);
        scales[g] = v_int(integers.step) + grid->scale_zero;
        scales[grid->groups + g] = v_int(integers.offset);
        assign_codes(grid, kind, x + g * grid->group, d * integers.step, dmin * integers.offset,
                     codes + g * grid->group);
    }
    stored[0] = d;
    stored[1] = grid->groups == 1 ? -dmin : dmin;
}

static void solve_columns(const struct grid *grid, const vfloat *x, const vfloat *w, int count, struct solution *out)
{
    int size = grid->group * grid->groups;
    for (int at = 0; at < count; at += size)
        if (grid->affine)
            solve_block(grid, AFFINE, x + at, w + at, out->d[at / size], out->scales, out->codes + at);
        else if (grid->has_table)
            solve_block(grid, TABLE, x + at, w + at, out->d[at / size], out->scales, out->codes + at);
        else
            solve_block(grid, SYMMETRIC, x + at, w + at, out->d[at / size], out->scales, out->codes + at);
}

/* `count` values of each lane become that row's bytes, padded with zeros to whole vectors. */
static void rows_of_bytes(const vint *values, int count, uint8_t rows[LANES][MAX_BLOCK])
{
    for (int at = 0; at < count; at += 4 * LANES) {
        vfloat tile[LANES];
        UNROLL
        for (int i = 0; i < LANES; i++) {
            const vuint *four = (const vuint *)values + at + 4 * i;
            tile[i] = at + 4 * i < count ? (vfloat)(four[0] | four[1] << 8 | four[2] << 16 | four[3] << 24) : v_all(0);
        }
        v_transpose(tile);
        UNROLL
        for (int row = 0; row < LANES; row++)
            v_store(rows[row] + at, tile[row]);
    }
}

INLINE void pack_rows(enum type type, const struct solution *solution, int count, int64_t rows, uint8_t *out,
                      int64_t row_bytes)
{
    const struct type_traits *traits = &type_traits[type];
    uint8_t codes[LANES][MAX_BLOCK], scales[LANES][MAX_BLOCK];
    rows_of_bytes(solution->codes, count, codes);
    if (traits->block > traits->group)
        rows_of_bytes(solution->scales, 2 * traits->block / traits->group, scales);

    for (int block = 0; block < count / traits->block; block++) {
        uint16_t d[2][LANES];
        v_store_f16(d[0], solution->d[block][0]);
        v_store_f16(d[1], solution->d[block][1]);
        for (int row = 0; row < rows; row++)
            planar_pack(type, (uint16_t[]){d[0][row], d[1][row]}, scales[row], codes[row] + block * traits->block,
                        out + row * row_bytes + block * traits->bytes);
    }
}

static void pack(enum type type, const struct solution *solution, int count, int64_t rows, uint8_t *out,
                 int64_t row_bytes)
{
#define PACK(name)                                                     \
    case TYPE_##name:                                                  \
        pack_rows(TYPE_##name, solution, count, rows, out, row_bytes); \
        break;

    switch (type) {
        SOLVER_TYPES(PACK)
    default:
        assert(!"not a type of the solver");
    }
}

static void encode(enum type type, const float *weights, int64_t rows, int64_t columns,
                   struct column_weights importance, uint8_t *out)
{
    const struct grid grid = grid_for(type, importance.trusted);
    int64_t row_bytes = type_bytes(type, columns);
    for (int64_t row = 0; row < rows; row += LANES)
        for (int64_t column = 0; column < columns; column += MAX_BLOCK) {
            vfloat x[MAX_BLOCK], w[MAX_BLOCK];
            struct solution solution;
            int count = (int)MIN(MAX_BLOCK, columns - column);
            load_columns(weights + row * columns + column, rows - row, columns, count, x);
            weigh_columns(x, importance.values, column, count, grid.search.emphasis, w);
            solve_columns(&grid, x, w, count, &solution);
            pack(type, &solution, count, MIN(LANES, rows - row), out + row * row_bytes + type_bytes(type, column),
                 row_bytes);
        }
}

INLINE vfloat snap_step(const struct integer_grid *grid, vfloat step)
{
    if (grid->step_type == TYPE_F16)
        return snap_scale(step);
    if (grid->step_type == TYPE_F32 && !grid->narrowed)
        return step;
    return (vfloat)(((vuint)step + 0x7FFF + ((vuint)step >> 16 & 1)) & 0xFFFF0000);
}

/* `count` columns from `column` of one vector of rows: whole groups, and at most MAX_BLOCK unless they are one group.
 */
static void encode_span(const struct row_problem *problem, const struct grid *grid, int64_t row, int64_t column,
                        int count, vfloat *x, uint8_t *codes, float *steps)
{
    int64_t rows = MIN(LANES, problem->rows - row), groups = problem->columns / grid->group;
    vfloat *w = x + count, found[MAX_GROUPS] = {0};
    load_columns(problem->weights + row * problem->stride + column, rows, problem->stride, count, x);
    weigh_columns(x, problem->importance.values, column, count, grid->search.emphasis, w);
    for (int g = 0; g < count / grid->group; g++) {
        struct group group;
        group_prepare(grid, SYMMETRIC, x + g * grid->group, w + g * grid->group, NULL, &group);
        found[g] = snap_step(&problem->grid,
                             grid->search.main.count ? fit_group(grid, SYMMETRIC, &group).step : fit_row(grid, &group));
        for (int64_t lane = 0; lane < rows; lane++)
            steps[(row + lane) * groups + column / grid->group + g] = found[g][lane];
    }

    struct grid piece = *grid;
    piece.group = 32;
    for (int at = 0; at < count; at += MAX_BLOCK) {
        vint levels[MAX_BLOCK];
        uint8_t bytes[LANES][MAX_BLOCK];
        int size = MIN(MAX_BLOCK, count - at);
        for (int i = 0; i < size; i += piece.group)
            assign_codes(&piece, SYMMETRIC, x + at + i, found[(at + i) / grid->group], v_all(0), levels + i);
        rows_of_bytes(levels, size, bytes);
        for (int64_t lane = 0; lane < rows; lane++)
            memcpy(codes + (row + lane) * problem->columns + column + at, bytes[lane], (size_t)size);
    }
}

static void encode_rows(const struct row_problem *problem, void *scratch, uint8_t *codes, float *steps)
{
    const struct grid grid = grid_for_integers(&problem->grid, problem->importance.trusted);
    int64_t span = grid.group == problem->columns ? grid.group : MAX_BLOCK;
    for (int64_t row = 0; row < problem->rows; row += LANES)
        for (int64_t column = 0; column < problem->columns; column += span)
            encode_span(problem, &grid, row, column, (int)MIN(span, problem->columns - column), scratch, codes, steps);
}

/* A float's error is in proportion to its size, so no scale is much better than the one that just fits. */
static void encode_f8(const struct row_problem *problem, uint8_t *codes, float *scales)
{
    int64_t group = problem->grid.group;
    for (int64_t column = 0; column < problem->columns; column += group) {
        vfloat largest = v_all(NEGLIGIBLE);
        for (int64_t row = 0; row < problem->rows; row++)
            for (int64_t i = 0; i < group; i += LANES)
                largest = v_max(v_abs(v_load(problem->weights + row * problem->stride + column + i)), largest);
        float scale = scales[column / group] = v_largest(largest) / E4M3_MAX, inverse = 1 / scale;
        for (int64_t row = 0; row < problem->rows; row++) {
            const float *from = problem->weights + row * problem->stride + column;
            uint8_t *to = codes + row * problem->columns + column;
#pragma omp simd
            for (int64_t i = 0; i < group; i++)
                to[i] = e4m3_narrow(from[i] * inverse);
        }
    }
}

const struct solver ISA_SYMBOL(solver) = {encode, encode_rows, encode_f8};
