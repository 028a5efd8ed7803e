/* Quantizes a model in the order in which it computes, each matrix under the inputs that the quantized matrices before
 * it give, and toward the outputs of the original. */
#ifndef INGOT_QUANT_CALIBRATE_CALIBRATE_H
#define INGOT_QUANT_CALIBRATE_CALIBRATE_H

#include "quant/calibrate/feedback.h"
#include "quant/stream.h"

struct calibration {
    const int32_t *tokens;
    int64_t length, chunks;
    bool without_drift; /* error feedback alone */

    /* Filled in, over all layers. */
    int experts, experts_reached;
    int64_t fewest_tokens; /* of an expert */
};

/* In place of stream_run, for a job that lists its pieces. `targets` follows them, with TYPE_NONE for those that the
 * solver does not make. `run` gets a solved piece's rows in the target's type. */
bool calibrate_run(struct calibration *calibration, const struct stream_job *job, const struct target *targets,
                   struct error *err);

#endif
