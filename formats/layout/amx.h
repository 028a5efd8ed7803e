/* KTransformers' AMXINT4 and AMXINT8 matrices: tiled two's complement codes, and an F32 scale for each row.
 *
 *     INT8: weight = scale * code          INT4: weight = scale * 16 * code
 *
 * From the outside in: blocks of rows; blocks of 3584 columns; strips of 32 rows; tiles of 2048 bytes; halves of 16
 * rows; 16 lines, one for each four columns; 16 rows; 4 columns. An INT8 tile has 64 columns. An INT4 tile has 128, and
 * a byte holds column k in its low nibble and k + 64 in its high one. The last blocks are simply shorter. */
#ifndef INGOT_FORMATS_LAYOUT_AMX_H
#define INGOT_FORMATS_LAYOUT_AMX_H

#include "common/base.h"

struct amx_shape {
    int bits; /* 4 or 8 */
    int64_t rows, columns;
};

/* The rows of a block, and the columns of a tile. Each block of rows is by itself a matrix in this layout. */
static inline int amx_unit(int bits)
{
    return 512 / bits;
}

/* What a scale is multiplied by to give the step. */
static inline int amx_step_factor(int bits)
{
    return 1 << (8 - bits);
}

/* Whole matrices. The codes are row-major, and each is its value plus 2^(bits - 1). */
void amx_pack(struct amx_shape shape, const uint8_t *codes, uint8_t *packed);
void amx_unpack(struct amx_shape shape, const uint8_t *packed, uint8_t *codes);

#endif
