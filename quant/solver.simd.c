/* One matrix row in each lane: rows are transposed on the way in, solved block by block, and transposed back as bytes.
 */
#include "quant/solver.h"

#include "quant/solver_block.h"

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
    if (emphasis)
        emphasize(x, count, w);
}

INLINE void assign_codes(const struct grid *grid, enum grid_kind kind, const vfloat *x, vfloat step, vfloat offset,
                         vint *codes)
{
    vfloat inverse = reciprocal(step);
    for (int i = 0; i < grid->group; i++) {
        vfloat t = (x[i] + offset) * inverse;
        codes[i] = kind == TABLE ? table_code(grid, t) : v_int(nearest_level(grid, kind, t)) + grid->zero;
    }
}

INLINE void solve_block(const struct grid *grid, enum grid_kind kind, const vfloat *x, const vfloat *w,
                        vfloat stored[2], vint *scales, vint *codes)
{
    struct group groups[MAX_GROUPS];
    struct fit fits[MAX_GROUPS];
    vfloat centred[MAX_BLOCK];
    struct fit block = fit_block(grid, kind, x, w, centred, groups, fits);
    for (int g = 0; g < grid->groups; g++) {
        struct fit integers = {.step = v_all(1), .offset = v_all(1)};
        if (grid->groups > 1)
            integers = snap_group(grid, kind, &groups[g], fits[g], block.step, block.offset);
        store_group_scales(grid, integers, g, scales);
        assign_codes(grid, kind, x + g * grid->group, block.step * integers.step, block.offset * integers.offset,
                     codes + g * grid->group);
    }
    store_block_scales(grid, block, stored);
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

/* Once the levels are chosen, `d` is fitted to them again. */
static void solve_lattice(const struct lattice_grid *grid, int group, const vfloat *x, const vfloat *w,
                          struct solution *out)
{
    const struct lattice *lattice = grid->lattice;
    vfloat d = fit_lattice_block(lattice, x, w, group), wxl = v_all(0), wll = v_all(0);
    for (int at = 0; at < MAX_BLOCK; at += group) {
        struct lattice_fit fit = fit_lattice_group(grid, x + at, w + at, group / RUN, d);
        vfloat multiple = lattice_step(lattice, v_all(1), fit.scale);
        wxl = v_fma(multiple, fit.wxl, wxl);
        wll = v_fma(multiple * multiple, fit.wll, wll);
        out->scales[at / group] = v_int(fit.scale);
        memcpy(out->codes + at / RUN, fit.codes, (size_t)group / RUN * sizeof *fit.codes);
    }
    out->d[0][0] = snap_scale(wxl / wll);
}

static void encode(enum type type, const float *weights, int64_t rows, int64_t columns,
                   struct column_weights importance, uint8_t *out)
{
    const struct grid grid = grid_for(type, importance.trusted);
    int64_t row_bytes = type_bytes(type, columns);
    struct solution solution = {0};
    struct lattice_grid lattice;
    if (grid.lattice)
        lattice_grid_open(&lattice, grid.lattice);
    for (int64_t row = 0; row < rows; row += LANES)
        for (int64_t column = 0; column < columns; column += MAX_BLOCK) {
            vfloat x[MAX_BLOCK], w[MAX_BLOCK];
            int count = (int)MIN(MAX_BLOCK, columns - column);
            load_columns(weights + row * columns + column, rows - row, columns, count, x);
            weigh_columns(x, importance.values, column, count, grid.search.emphasis, w);
            uint8_t *to = out + row * row_bytes + type_bytes(type, column);
            if (grid.lattice) {
                solve_lattice(&lattice, grid.group, x, w, &solution);
                pack_lattice(type, &lattice, &solution, MIN(LANES, rows - row), to, row_bytes);
            } else {
                solve_columns(&grid, x, w, count, &solution);
                pack(type, &solution, count, MIN(LANES, rows - row), to, row_bytes);
            }
        }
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
        found[g] = fit_integer_step(&problem->grid, grid, &group);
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
