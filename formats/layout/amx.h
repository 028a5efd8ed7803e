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

#define AMX_STRIP_ROWS 32
#define AMX_BLOCK_COLUMNS 3584

struct amx_shape {
    int bits; /* 4 or 8 */
    int64_t rows, columns;
};

static inline const char *amx_name(int bits)
{
    return bits == 4 ? "AMXINT4" : "AMXINT8";
}

/* The rows of a block, and the columns of a tile. Each block of rows is by itself a matrix in this layout. */
static inline int amx_unit(int bits)
{
    return 512 / bits;
}

/* kt-kernel's AVX-512 kernel gets the sign wrong for the one code below minus this. */
static inline int amx_largest_code(int bits)
{
    return (1 << (bits - 1)) - 1;
}

/* What a scale is multiplied by to give the step. */
static inline int amx_step_factor(int bits)
{
    return 1 << (8 - bits);
}

static inline int64_t amx_bytes(int bits, int64_t weights)
{
    return weights * bits / 8;
}

/* The byte where the strip that starts at `row` starts, within the block that starts at `column`. */
int64_t amx_strip_offset(struct amx_shape shape, int64_t row, int64_t column);

/* A whole row-major matrix of codes, each stored plus `zero`. */
void amx_pack(struct amx_shape shape, const uint8_t *codes, int zero, uint8_t *packed);

/* The codes of one of a strip's rows, each times amx_step_factor, for the 32 columns from `column` of its block. */
void amx_unpack_32(int bits, const uint8_t *strip, int row, int64_t column, int8_t values[32]);

#endif
