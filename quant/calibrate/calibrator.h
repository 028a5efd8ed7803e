/* The state that calibration's walk through the model shares with the observer that solves each matrix. Activations
 * are read in place, so the backend is the CPU's. */
#ifndef INGOT_QUANT_CALIBRATE_CALIBRATOR_H
#define INGOT_QUANT_CALIBRATE_CALIBRATOR_H

#include "engine/forward.h"
#include "engine/routing.h"
#include "quant/calibrate/calibrate.h"
#include "quant/calibrate/delivery.h"

struct calibrator {
    struct observer observer; /* of the quantized pass */
    struct calibration *calibration;
    bool has_original;
    struct engine engine;
    struct pass original, quantized;
    struct buffer other_normed; /* while one pass runs, the other's */
    struct operand other_input;
    int layer;
    struct routing routing; /* to the one expert that is running */

    struct delivery delivery;
    struct matrix_solver solver;
    struct moments_of_inputs moments, prior; /* the prior has all the tokens that enter a layer's experts */
    struct factor factor;
    struct buffer rows;
};

/* Solves the matrices that are still to be solved, and multiplies by the results. */
bool calibrator_multiply(struct observer *observer, struct pass *pass, struct operand *input, struct product *products,
                         int count, struct error *err);

/* From the engine's input. */
bool calibrator_gather_prior(struct calibrator *calibrator, struct error *err);

/* Gate and up get the prior. Nothing is known about the inputs of down, so it is left to the plain solver. */
bool calibrator_solve_unreached(struct calibrator *calibrator, int expert, struct error *err);

void calibrator_free_statistics(struct calibrator *calibrator);

#endif
