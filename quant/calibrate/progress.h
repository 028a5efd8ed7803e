/* Saves and restores a calibration between two layers. All that the later layers need from the earlier ones is each
 * pass's residual stream and its indexer's choice. */
#ifndef INGOT_QUANT_CALIBRATE_PROGRESS_H
#define INGOT_QUANT_CALIBRATE_PROGRESS_H

#include "quant/calibrate/calibrator.h"

struct progress {
    struct output_job *job;
    struct delivery *deliveries; /* of all rounds */
    int count;
    double last_save;

    struct progress_mark {
        int64_t round, layers; /* the round's first delivery, and the layers that it has done */
        int64_t experts, experts_reached, fewest_tokens, mask_words;
    } mark;
};

/* Reads the mark, if the job has a state. */
bool progress_open(struct progress *progress, struct delivery *deliveries, int count, struct error *err);

/* For the passes of the mark's round, once they are started. */
bool progress_restore(struct progress *progress, struct calibrator *calibrator, struct error *err);

/* Saves the state if that is due. */
bool progress_end_layer(struct progress *progress, struct calibrator *calibrator, struct error *err);

#endif
