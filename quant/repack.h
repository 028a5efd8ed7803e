/* Moves codes from one integer grid to another that holds them. */
#ifndef INGOT_QUANT_REPACK_H
#define INGOT_QUANT_REPACK_H

#include "formats/layout/codec.h"
#include "quant/solver.h"

/* Groups that could not be kept whole. */
struct repack_losses {
    int64_t rounded_scales, misfits;
};

/* `count` stored weights, a whole number of the grid's groups or one short group, to what encode_rows would give. A
 * group with a level outside the grid is a misfit, and its codes and step are left as they are. */
void repack_run(const struct codec *codec, enum type from, const uint8_t *stored, int64_t count,
                const struct integer_grid *grid, uint8_t *codes, float *steps, struct repack_losses *losses);

/* To Q4_0, Q5_0 or Q8_0, which must hold every level. */
void repack_blocks(const struct codec *codec, enum type from, const uint8_t *stored, int64_t count, enum type to,
                   uint8_t *out, struct repack_losses *losses);

/* One row of TYPE_GROUP_F8 to its codes, and to a scale for every `group` columns. */
void repack_f8(const uint8_t *stored, int64_t columns, int64_t group, uint8_t *codes, float *scales);

#endif
