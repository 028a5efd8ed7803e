/* Connects the engine's matrices with the pieces of an output: which are wanted, and where solved ones go. */
#ifndef INGOT_QUANT_CALIBRATE_DELIVERY_H
#define INGOT_QUANT_CALIBRATE_DELIVERY_H

#include "quant/calibrate/solve.h"

#define NO_PIECE (-1)

struct delivery {
    const struct stream_job *job;
    const struct target *targets;
    int64_t **pieces; /* [tensor][view]: the piece that holds it, if the solver makes that piece */
    bool *written;    /* by piece */

    /* The pieces solved since delivery_forget. */
    struct solved_piece {
        int64_t number;
        struct view view;
    } *solved;
    int solved_count;
    struct arena arena;
};

/* `targets` follows the job's pieces, with TYPE_NONE for those that the solver does not make. */
void delivery_open(struct delivery *delivery, const struct stream_job *job, const struct target *targets);

/* NO_PIECE unless the view is still to be solved. `tensor` may be NULL. */
int64_t delivery_pending(const struct delivery *delivery, const struct tensor *tensor, int view);

/* As struct factor_request wants them: a checkpoint may store its columns in another order than the engine's. */
const int32_t *delivery_sources(struct delivery *delivery, int64_t number);

/* Solves a piece, writes it, and remembers it. */
bool delivery_solve(struct delivery *delivery, struct matrix_solver *solver, int64_t number,
                    const struct factor *factor, struct correction correction, struct error *err);

/* The solved form of a view, or NULL. */
const struct view *delivery_find(struct delivery *delivery, const struct tensor *tensor, int index);

void delivery_forget(struct delivery *delivery);

/* Streams the pieces that were not solved. */
bool delivery_finish(struct delivery *delivery, struct error *err);

void delivery_close(struct delivery *delivery);

#endif
