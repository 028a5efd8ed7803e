/* A panel of rows is rounded position by position, from the last. Scales are fitted on entering their block or group,
 * to the weights as feedback has left them. */
#include "quant/calibrate/feedback.h"

#include "engine/cpu/tile_float.h"
#include "quant/solver_block.h"

extern const struct panel_kernels ISA_SYMBOL(panel_kernels);

/* Errors reach the rest of their piece one at a time, and all else by matrix products. */
#define MAX_PIECE 32
#define LEAST_GROUP 16

typedef vfloat lanes[FLOAT_VECTORS];

struct rounding_state {
    const struct feedback_problem *problem;
    struct grid grid;
    struct panels triangle;
    lanes *x;                                          /* by position: the weight, and once it is rounded its c */
    lanes *codes;                                      /* by column; on a lattice, by run */
    struct fit (*scales)[FLOAT_VECTORS];               /* by group, in the order of the columns: its integers */
    struct fit (*blocks)[FLOAT_VECTORS];               /* likewise by block */
    vfloat *line, *importance;                         /* a run of one vector's weights, and how much each counts */
    vfloat step[FLOAT_VECTORS], offset[FLOAT_VECTORS]; /* of the group being rounded; on a lattice, its shift */
    const struct lattice_grid *lattice;
};

static void load_run(struct rounding_state *state, int v, int64_t first, int count)
{
    for (int i = 0; i < count; i++) {
        float pivot = *panels_at(state->triangle, first + i, first + i);
        state->line[i] = state->x[first + i][v];
        state->importance[i] = v_all(1 / (pivot * pivot));
    }
    if (state->grid.search.emphasis)
        emphasize(state->line, count, state->importance);
}

INLINE void enter_group(struct rounding_state *state, enum grid_kind kind, int v, int64_t first)
{
    const struct grid *grid = &state->grid;
    const struct target *target = state->problem->target;
    int64_t size = (int64_t)grid->group * grid->groups, column = state->problem->factor->order[first];
    struct fit *block = &state->blocks[column / size][v], integers = {.step = v_all(1), .offset = v_all(1)};
    struct group groups[MAX_GROUPS];
    struct fit fits[MAX_GROUPS];
    vfloat centred[MAX_BLOCK];
    if ((first + grid->group) % size == 0) {
        load_run(state, v, first + grid->group - size, (int)size);
        if (kind == SYMMETRIC && target_has_integers(target)) {
            group_prepare(grid, kind, state->line, state->importance, NULL, groups);
            *block = (struct fit){.step = fit_integer_step(&target->integers, grid, groups)};
        } else {
            *block = fit_block(grid, kind, state->line, state->importance, centred, groups, fits);
        }
    }
    if (grid->groups > 1) {
        load_run(state, v, first, grid->group);
        group_prepare(grid, kind, state->line, state->importance, centred, groups);
        integers = snap_group(grid, kind, groups, fit_group(grid, kind, groups), block->step, block->offset);
    }
    state->scales[column / grid->group][v] = integers;
    state->step[v] = block->step * integers.step;
    state->offset[v] = block->offset * integers.offset;
}

/* Position p is rounded with these errors, and the rest of its piece makes up for them. */
INLINE void settle(struct rounding_state *state, struct range piece, int64_t p, const lanes errors)
{
    float pivot = 1 / *panels_at(state->triangle, p, p);
    lanes *x = state->x, c;
    UNROLL
    for (int v = 0; v < FLOAT_VECTORS; v++)
        x[p][v] = c[v] = errors[v] * pivot;
    for (int64_t q = piece.first; q < p; q++) {
        vfloat share = v_all(*panels_at(state->triangle, p, q));
        UNROLL
        for (int v = 0; v < FLOAT_VECTORS; v++)
            x[q][v] = v_fma(c[v], share, x[q][v]);
    }
}

INLINE void round_piece(struct rounding_state *state, enum grid_kind kind, struct range piece)
{
    const struct grid *grid = &state->grid;
    lanes inverse, errors;
    for (int v = 0; v < FLOAT_VECTORS; v++)
        inverse[v] = reciprocal(state->step[v]);
    for (int64_t p = piece.end - 1; p >= piece.first; p--) {
        UNROLL
        for (int v = 0; v < FLOAT_VECTORS; v++) {
            vfloat shifted = state->x[p][v] + state->offset[v], t = shifted * inverse[v];
            vfloat level = nearest_level(grid, kind, t);
            state->codes[state->problem->factor->order[p]][v] =
                (vfloat)(kind == TABLE ? table_code(grid, t) : v_int(level) + grid->zero);
            errors[v] = v_fma(level, state->step[v], -shifted);
        }
        settle(state, piece, p, errors);
    }
}

static void enter_lattice_group(struct rounding_state *state, int v, int64_t first)
{
    const struct lattice *lattice = state->grid.lattice;
    int group = state->grid.group;
    int64_t column = state->problem->factor->order[first];
    struct fit *block = &state->blocks[column / MAX_BLOCK][v];
    if ((first + group) % MAX_BLOCK == 0) {
        load_run(state, v, first + group - MAX_BLOCK, MAX_BLOCK);
        *block = (struct fit){.step = snap_scale(fit_lattice_block(lattice, state->line, state->importance, group))};
    }
    load_run(state, v, first, group);
    struct lattice_fit fit =
        fit_lattice_group(state->lattice, state->line, state->importance, group / RUN, block->step);
    state->scales[column / group][v] = (struct fit){.step = fit.scale};
    state->step[v] = lattice_step(lattice, block->step, fit.scale);
    state->offset[v] = shift_of(fit.codes[0]);
}

/* A run's weights are chosen together, each counting as its pivot says. Their errors then go on like any others. */
static void round_lattice_run(struct rounding_state *state, struct range piece, int64_t first)
{
    const struct lattice_grid *grid = state->lattice;
    vuint codes[FLOAT_VECTORS];
    for (int v = 0; v < FLOAT_VECTORS; v++) {
        struct lattice_fit best = {v_all(INFINITY)};
        load_run(state, v, first, RUN);
        for (int side = 1; side >= (grid->lattice->signs == SHIFT_RUN ? -1 : 1); side -= 2) {
            struct lattice_fit fit = {.codes = {round_run(grid, state->line, state->importance,
                                                          reciprocal(state->step[v]), (float)side * state->offset[v])}};
            fit = score_runs(grid, state->line, state->importance, 1, state->step[v], fit);
            keep_better_runs(&best, &fit);
        }
        state->codes[state->problem->factor->order[first] / RUN][v] = (vfloat)(codes[v] = best.codes[0]);
    }
    for (int j = RUN - 1; j >= 0; j--) {
        lanes errors;
        for (int v = 0; v < FLOAT_VECTORS; v++)
            errors[v] = v_fma(run_level(grid, codes[v], j), state->step[v], -state->x[first + j][v]);
        settle(state, piece, first + j, errors);
    }
}

static void round_lattice_group(struct rounding_state *state, struct range group)
{
    for (int v = 0; v < FLOAT_VECTORS; v++)
        enter_lattice_group(state, v, group.first);
    for (int64_t first = group.end - RUN; first >= group.first; first -= RUN)
        round_lattice_run(state, group, first);
}

static void spread_errors(struct rounding_state *state, struct range from, struct range to)
{
    float *x = (float *)state->x;
    ISA_SYMBOL(panel_kernels)
        .multiply(&(struct panel_product){state->triangle, true, x, x, to, from, 1, state->problem->threads});
}

INLINE void round_span(struct rounding_state *state, enum grid_kind kind, struct range span)
{
    int group = state->grid.group, size = MIN(group, MAX_PIECE);
    for (int64_t end = span.end; end > span.first; end -= size) {
        struct range piece = {end - size, end};
        for (int v = 0; kind != LATTICE && end % group == 0 && v < FLOAT_VECTORS; v++)
            enter_group(state, kind, v, end - group);
        if (kind == LATTICE)
            round_lattice_group(state, piece);
        else
            round_piece(state, kind, piece);
        spread_errors(state, piece, (struct range){span.first, piece.first});
    }
    spread_errors(state, span, (struct range){0, span.first});
}

static void put_blocks(const struct rounding_state *state, int v, int64_t column, int count, int64_t rows, uint8_t *out,
                       int64_t row_bytes)
{
    const struct grid *grid = &state->grid;
    int size = grid->group * grid->groups, run = grid->lattice ? RUN : 1;
    struct solution solution = {0};
    for (int i = 0; i < count / run; i++)
        solution.codes[i] = (vint)state->codes[column / run + i][v];
    for (int i = 0; i < count / size; i++)
        store_block_scales(grid, state->blocks[column / size + i][v], solution.d[i]);
    for (int g = 0; g < grid->groups; g++)
        store_group_scales(grid, state->scales[column / grid->group + g][v], g, solution.scales);
    if (grid->lattice)
        pack_lattice(state->problem->target->type, state->lattice, &solution, rows, out, row_bytes);
    else
        pack(state->problem->target->type, &solution, count, rows, out, row_bytes);
}

static void put_integers(const struct rounding_state *state, int v, int64_t column, int count, int64_t rows,
                         uint8_t *out, int64_t row_bytes)
{
    vint levels[MAX_BLOCK] = {0};
    uint8_t bytes[LANES][MAX_BLOCK];
    for (int i = 0; i < count; i++)
        levels[i] = ((vint)state->codes[column + i][v] - state->grid.zero) & 0xFF;
    rows_of_bytes(levels, count, bytes);
    for (int at = 0; at < count; at += 32, out += type_traits[TYPE_GROUP_I8].bytes)
        for (int64_t row = 0; row < rows; row++) {
            float step = state->blocks[(column + at) / state->grid.group][v].step[row];
            memcpy(out + row * row_bytes, &step, sizeof step);
            memcpy(out + row * row_bytes + sizeof step, bytes[row] + at, 32);
        }
}

static void put_rows(const struct rounding_state *state)
{
    const struct feedback_problem *problem = state->problem;
    enum type type = problem->target->type;
    int64_t columns = problem->factor->columns, row_bytes = type_bytes(type, columns);
    for (int row = 0; row < problem->rows; row += LANES)
        for (int64_t column = 0; column < columns; column += MAX_BLOCK)
            (target_has_integers(problem->target) ? put_integers : put_blocks)(
                state, row / LANES, column, (int)MIN(MAX_BLOCK, columns - column), MIN(LANES, problem->rows - row),
                problem->out + row * row_bytes + type_bytes(type, column), row_bytes);
}

static void encode(const struct feedback_problem *problem, float *scratch)
{
    const struct target *target = problem->target;
    int64_t columns = problem->factor->columns, groups = columns / LEAST_GROUP;
    struct rounding_state state = {
        problem,
        target_has_integers(target) ? grid_for_integers(&target->integers, true) : grid_for(target->type, true),
        problem->factor->triangle,
        (lanes *)scratch,
        (lanes *)problem->weights,
    };
    struct lattice_grid lattice;
    if (state.grid.lattice) {
        lattice_grid_open(&lattice, state.grid.lattice);
        lattice.trials *= 2;                /* the search is a small part of calibration */
        state.grid.search.emphasis = false; /* feedback itself undoes the shrinking of large weights */
    }
    state.lattice = &lattice;
    state.triangle.shift = __builtin_ctz(FLOAT_PANEL);
    state.scales = (void *)(state.x + columns);
    state.blocks = state.scales + groups;
    state.line = (vfloat *)(state.blocks + groups);
    state.importance = state.line + columns;
    for (int64_t p = 0; p < columns; p++)
        memcpy(state.x[p], state.codes[problem->factor->order[p]], sizeof(lanes));

    for (int64_t first = (columns - 1) / MAX_BLOCK * MAX_BLOCK; first >= 0; first -= MAX_BLOCK) {
        struct range span = {first, MIN(first + MAX_BLOCK, columns)};
        if (state.grid.lattice)
            round_span(&state, LATTICE, span);
        else if (state.grid.affine)
            round_span(&state, AFFINE, span);
        else if (state.grid.has_table)
            round_span(&state, TABLE, span);
        else
            round_span(&state, SYMMETRIC, span);
    }
    put_rows(&state);
}

const struct feedback_solver ISA_SYMBOL(feedback_solver) = {encode};
