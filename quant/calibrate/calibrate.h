/* Quantizes a model in the order in which it computes, each matrix under the inputs that the quantized matrices before
 * it give, and toward the outputs of the original. */
#ifndef INGOT_QUANT_CALIBRATE_CALIBRATE_H
#define INGOT_QUANT_CALIBRATE_CALIBRATE_H

#include "engine/device.h"
#include "quant/calibrate/feedback.h"
#include "quant/stream.h"

struct calibration {
    const int32_t *tokens;
    int64_t length, chunks;
    bool without_drift; /* error feedback alone, under the original's inputs */
    int at_once;        /* outputs that follow one run of the original, with drift correction */
    int save_every;     /* seconds between saves of the state, which are made after a layer */

    struct device *device; /* runs the passes and sums the moments; NULL for the CPU */

    /* Filled in, over all layers. */
    int experts, experts_reached;
    int64_t fewest_tokens; /* of an expert */
};

struct calibrated_output {
    const struct stream_job *job; /* it lists its pieces; `run` gets a solved piece's rows in the target's type */
    const struct target *targets; /* they follow the pieces, with TYPE_NONE for those that the solver does not make */
};

/* In place of stream_run, for jobs on one model. Each gets the bytes that it would get alone. They share one
 * output job, and go on from its state. */
bool calibrate_run(struct calibration *calibration, const struct calibrated_output *outputs, int count,
                   struct error *err);

#endif
