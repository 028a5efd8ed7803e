/* Second moments of a matrix's inputs, summed over tokens. */
#ifndef INGOT_QUANT_CALIBRATE_MOMENTS_H
#define INGOT_QUANT_CALIBRATE_MOMENTS_H

#include "engine/backend.h"
#include "quant/calibrate/panels.h"

struct moments_of_inputs {
    struct panels squares; /* H, the sum of x x'; only entries on and above the diagonal are valid */
    double tokens;         /* as many equal tokens would estimate it as well; 0 if there were none */
    double mean_diagonal;  /* not finite if an input was not */

    /* The sum of x miss', over each of two halves of the tokens; without panels if no misses were given. */
    struct panels crossed[2];
    int64_t outputs;
    struct buffer memory[5];
};

static inline float moments_square(const struct moments_of_inputs *moments, int64_t i, int64_t j)
{
    return *panels_at(moments->squares, MIN(i, j), MAX(i, j));
}

/* `misses` has the same tokens, or no columns. They are in the memory of `backend`, or the host's if that is NULL. */
bool moments_gather(struct moments_of_inputs *moments, struct backend *backend, enum isa isa, struct samples inputs,
                    struct samples misses, struct error *err);

void moments_free(struct moments_of_inputs *moments);

#endif
