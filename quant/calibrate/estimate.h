/* What calibrating a model takes. */
#ifndef INGOT_QUANT_CALIBRATE_ESTIMATE_H
#define INGOT_QUANT_CALIBRATE_ESTIMATE_H

#include "common/cpu.h"
#include "formats/model/model.h"

struct calibration_needs {
    int64_t tokens, memory; /* the defaults */
    int64_t fixed_bytes, token_bytes;

    /* Multiply-adds, counting those in F32 as the packed ones that take as long. */
    double fixed_work, token_work, survey_work;
};

struct calibration_needs calibration_needs(const struct model *model, bool experts_only, enum isa isa);

/* Times a small product on this machine, and gives the multiply-adds that a calibration does in a second. */
bool calibration_speed(enum isa isa, double *speed, struct error *err);

#endif
