/* The solver with error feedback: each rounding error is made up for by the weights that are still to be rounded. */
#ifndef INGOT_QUANT_CALIBRATE_FEEDBACK_H
#define INGOT_QUANT_CALIBRATE_FEEDBACK_H

#include "quant/calibrate/factor.h"
#include "quant/grid.h"

/* One of the solver's types; or TYPE_GROUP_I8 or TYPE_ROW_I8, to hold the levels and steps of `integers`. */
struct target {
    enum type type;
    struct integer_grid integers;
};

static inline bool target_has_integers(const struct target *target)
{
    return target->type == TYPE_GROUP_I8 || target->type == TYPE_ROW_I8;
}

static inline struct runs target_runs(const struct target *target)
{
    if (target_has_integers(target))
        return (struct runs){target->integers.group, target->integers.group, 1};
    struct grid grid = grid_for(target->type, true);
    return (struct runs){(int64_t)grid.group * grid.groups, grid.group, grid.lattice ? RUN : 1};
}

/* In panels with a row for each column. */
#define FEEDBACK_SCRATCH_PANELS 4

struct feedback_problem {
    const struct target *target;
    const struct factor *factor; /* made for the target's runs */
    float *weights;              /* one panel, with a row for each column; it is overwritten */
    int64_t rows;
    uint8_t *out;
    int threads; /* as in struct panel_product */
};

struct feedback_solver {
    void (*encode)(const struct feedback_problem *problem, float *scratch);
};

const struct feedback_solver *feedback_solver_for(enum isa isa);

#endif
