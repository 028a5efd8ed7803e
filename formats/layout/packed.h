/* Quantized matrices as checkpoints hold them: codes, scales and perhaps zero points, each in an array of its own.
 *
 * A matrix has N rows n and K columns k, in G groups g. A word has 32 bits and P codes.
 *
 *     layout    codes                                scales    zero points, in words
 *     ROWS      [N, K/P], lowest bits first          [N, G]    [N/P, G]
 *     GPTQ      [K/P, N], the same words             [G, N]    [G, N/P]
 *     AWQ       [K, N/8], rows 0 2 4 6 1 3 5 7       [G, N]    [G, N/8], in the same order
 *     MARLIN    [K/16, 16N/P], tiles of 16 k x 64 n  [G, N]    [G, N/P]; all three are permuted, see packed.c
 *     AMX       see amx.h                            [N]
 *
 * In every layout, the bytes of an aligned range of rows are by themselves a matrix in that layout. */
#ifndef INGOT_FORMATS_LAYOUT_PACKED_H
#define INGOT_FORMATS_LAYOUT_PACKED_H

#include "common/file.h"
#include "formats/layout/types.h"

enum packed_layout { LAYOUT_ROWS, LAYOUT_GPTQ, LAYOUT_AWQ, LAYOUT_MARLIN, LAYOUT_AMX };

enum code_kind {
    CODES_INTEGER, /* worth code - zero */
    CODES_SIGNED,  /* the same once unpacked, but stored as two's complement bytes */
    CODES_E4M3,
    CODES_E2M1,
};

enum zero_kind {
    ZEROS_NONE, /* the zero point is 2^(bits - 1) */
    ZEROS_PACKED,
    ZEROS_LESS_ONE, /* GPTQ v1: a one in every field was subtracted from each word, borrows included */
    ZEROS_BYTES,    /* early compressed-tensors: [N, G] signed bytes, less 2^(bits - 1) */
};

struct packed_format {
    const char *name;
    enum packed_layout layout;
    enum code_kind codes;
    int bits;           /* 4 or 8 */
    int64_t group;      /* columns that share a scale; the last group may be short */
    int64_t block_rows; /* rows that do; above 1 only in LAYOUT_ROWS */
    enum type scale_type;
    enum zero_kind zeros;
};

enum packed_array { PACKED_CODES, PACKED_SCALES, PACKED_ZEROS, PACKED_ARRAYS };

struct packed_shape {
    const struct packed_format *format;
    int64_t rows, columns;
};

static inline int64_t packed_groups(struct packed_shape shape)
{
    return divide_up(shape.columns, shape.format->group);
}

static inline bool packed_is_integer(const struct packed_format *format)
{
    return format->codes == CODES_INTEGER || format->codes == CODES_SIGNED;
}

/* Ranges of rows start at multiples of this. */
int packed_row_multiple(const struct packed_format *format);

/* Whether the layout can hold a matrix of this shape at all. */
bool packed_fits(struct packed_shape shape);

/* Where an array holds `count` rows from `first`. */
struct slab packed_slab(struct packed_shape shape, enum packed_array array, int64_t first, int64_t count);

static inline int64_t packed_bytes(struct packed_shape shape, enum packed_array array)
{
    return slab_bytes(packed_slab(shape, array, 0, shape.rows));
}

/* Between an array of codes and a byte for each, row-major. AWQ is only read. */
void packed_get_codes(struct packed_shape shape, const uint8_t *array, uint8_t *codes);
void packed_put_codes(struct packed_shape shape, const uint8_t *codes, uint8_t *array);

/* The G scales of one row of the array of scales, which is a row of the matrix unless rows share scales. */
void packed_get_scales(struct packed_shape shape, const uint8_t *array, int64_t row, float *scales);
void packed_put_scales(struct packed_shape shape, const float *scales, int64_t row, uint8_t *array);

int packed_zero(struct packed_shape shape, const uint8_t *array, int64_t row, int64_t group);

#endif
