/* What calibrating a model takes. */
#ifndef INGOT_QUANT_CALIBRATE_ESTIMATE_H
#define INGOT_QUANT_CALIBRATE_ESTIMATE_H

#include "common/cpu.h"
#include "formats/model/model.h"

struct calibration_needs {
    int64_t tokens, memory; /* the defaults */
    struct memory_use {
        int64_t fixed, per_token;
    } in_layers, in_head, per_output; /* the last is for each further output that has drift correction */
    int64_t state_per_token;          /* on disk, for each pass */

    /* Multiply-adds, counting those in F32 as the packed ones that take as long. */
    double fixed_work, token_work, survey_work;
};

struct calibration_needs calibration_needs(const struct model *model, bool experts_only, enum isa isa);

/* The peak for so many tokens, and the most tokens for a peak. */
int64_t calibration_memory(const struct calibration_needs *needs, int64_t tokens);
int64_t calibration_room(const struct calibration_needs *needs, int64_t memory);

/* Times a small product on this machine, and gives the multiply-adds that a calibration does in a second. */
bool calibration_speed(enum isa isa, double *speed, struct error *err);

#endif
