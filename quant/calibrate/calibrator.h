/* The state that calibration's walk through the model shares with the observer that solves each matrix. */
#ifndef INGOT_QUANT_CALIBRATE_CALIBRATOR_H
#define INGOT_QUANT_CALIBRATE_CALIBRATOR_H

#include "engine/forward.h"
#include "engine/routing.h"
#include "quant/calibrate/calibrate.h"
#include "quant/calibrate/delivery.h"

/* The passes share the engine, but each keeps its own normed input while the others run. */
struct track {
    struct pass pass;
    struct buffer normed;
    struct operand input;
};

/* An observed pass: one output's or, without drift correction, the original's for all outputs. */
struct follower {
    struct track track;
    struct delivery *deliveries;
    int delivery_count;
    struct moments_of_inputs prior; /* of all the tokens that enter a layer's experts */
};

struct calibrator {
    struct observer observer; /* of the followers */
    struct calibration *calibration;
    const struct model *model;
    enum isa isa;
    struct engine engine;
    bool has_original;
    struct track original;
    struct follower *followers, *running;
    int follower_count;
    int layer, expert;
    struct routing routing; /* to the one expert that is running */

    struct matrix_solver solver;
    struct moments_of_inputs moments;
    struct factor factor;
    struct buffer rows;
};

/* These are for the running follower. */

/* Solves the matrices that are still to be solved, and multiplies. */
bool calibrator_multiply(struct observer *observer, struct pass *pass, struct operand *input, struct product *products,
                         int count, struct error *err);

/* From the engine's input. */
bool calibrator_gather_prior(struct calibrator *calibrator, struct error *err);

/* Gate and up get the prior. Nothing is known about the inputs of down, so it is left to the plain solver. */
bool calibrator_solve_unreached(struct calibrator *calibrator, int expert, struct error *err);

void calibrator_free_statistics(struct calibrator *calibrator);

#endif
