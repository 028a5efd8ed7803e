/* Quantizes one matrix under the factor of its inputs, a panel of rows to each task. */
#ifndef INGOT_QUANT_CALIBRATE_SOLVE_H
#define INGOT_QUANT_CALIBRATE_SOLVE_H

#include "quant/calibrate/feedback.h"
#include "quant/stream.h"

/* How the weights move before they are rounded, as drift_fit left it. */
struct correction {
    struct panels map; /* without panels, they stay */
    bool of_inputs;    /* it predicts what the inputs miss, and not the outputs */
};

struct matrix_problem {
    struct unit source; /* the rows to solve; none are loaded */
    const struct target *target;
    const struct factor *factor;
    struct correction correction;
};

/* Scratch space for each thread. */
struct matrix_solver {
    struct workspace *workspaces;
    int threads;
};

/* Gives the rows in the target's type. */
bool solve_matrix(struct matrix_solver *solver, const struct matrix_problem *problem, uint8_t *out, struct error *err);

void matrix_solver_free(struct matrix_solver *solver);

#endif
