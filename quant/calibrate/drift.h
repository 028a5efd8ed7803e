/* The linear map from a matrix's inputs that best predicts what its outputs miss. */
#ifndef INGOT_QUANT_CALIBRATE_DRIFT_H
#define INGOT_QUANT_CALIBRATE_DRIFT_H

#include "quant/calibrate/factor.h"

/* Replaces the crossed moments by the map, in `crossed[0]`: a row for each column of the matrix and a column for each
 * output. Only as much of it is kept as both halves of the tokens agree on. */
bool drift_fit(struct moments_of_inputs *moments, const struct factor *factor, enum isa isa, struct error *err);

#endif
