#include "formats/layout/packed.h"

#include "formats/layout/amx.h"
#include "formats/layout/planar.h"

#define MARLIN_ROWS 64
#define MARLIN_COLUMNS 16

int packed_row_multiple(const struct packed_format *format)
{
    switch (format->layout) {
    case LAYOUT_AMX:
        return amx_unit(format->bits);
    case LAYOUT_MARLIN:
        return MARLIN_ROWS;
    default:
        return format->layout == LAYOUT_AWQ || format->zeros != ZEROS_NONE ? 8 : 1;
    }
}

bool packed_fits(struct packed_shape shape)
{
    const struct packed_format *format = shape.format;
    const int column_multiples[] = {[LAYOUT_ROWS] = format->codes == CODES_E2M1 ? 2 : 1,
                                    [LAYOUT_GPTQ] = 32 / format->bits,
                                    [LAYOUT_AWQ] = 1,
                                    [LAYOUT_MARLIN] = MARLIN_COLUMNS,
                                    [LAYOUT_AMX] = amx_unit(format->bits)};
    return shape.columns % column_multiples[format->layout] == 0 &&
           (format->layout == LAYOUT_ROWS || shape.rows % packed_row_multiple(format) == 0);
}

/* In LAYOUT_ROWS. Only integer codes are padded to whole words. */
static int64_t row_bytes(struct packed_shape shape)
{
    return round_up(shape.columns * shape.format->bits, shape.format->codes == CODES_INTEGER ? 32 : 8) / 8;
}

/* An array with an entry of `bytes` for every `rows` rows. */
static struct slab entries_slab(int64_t rows, int64_t bytes, int64_t first, int64_t count)
{
    return slab_of(first / rows * bytes, (divide_up(first + count, rows) - first / rows) * bytes);
}

struct slab packed_slab(struct packed_shape shape, enum packed_array array, int64_t first, int64_t count)
{
    const struct packed_format *format = shape.format;
    int64_t groups = packed_groups(shape), scale_bytes = type_bytes(format->scale_type, 1);
    if (array == PACKED_ZEROS && format->zeros == ZEROS_NONE)
        return (struct slab){0};
    if (format->layout == LAYOUT_ROWS || format->layout == LAYOUT_AMX)
        return array == PACKED_CODES          ? entries_slab(1, row_bytes(shape), first, count)
               : array == PACKED_SCALES       ? entries_slab(format->block_rows, groups * scale_bytes, first, count)
               : format->zeros == ZEROS_BYTES ? entries_slab(1, groups, first, count)
                                              : entries_slab(32 / format->bits, 4 * groups, first, count);

    /* The other layouts have lines, and each row has `bits` in every line. */
    int64_t line_columns = format->layout == LAYOUT_GPTQ  ? 32 / format->bits
                           : format->layout == LAYOUT_AWQ ? 1
                                                          : MARLIN_COLUMNS;
    int64_t bits = array == PACKED_CODES    ? line_columns * format->bits
                   : array == PACKED_SCALES ? 8 * scale_bytes
                                            : format->bits;
    return (struct slab){first * bits / 8, count * bits / 8, shape.rows * bits / 8,
                         array == PACKED_CODES ? shape.columns / line_columns : groups};
}

static void get_run(const struct packed_format *format, const uint8_t *restrict from, int64_t count,
                    uint8_t *restrict codes)
{
    uint8_t flip = format->codes == CODES_SIGNED ? 0x80 : 0;
    if (format->bits == 8) {
        for (int64_t i = 0; i < count; i++)
            codes[i] = from[i] ^ flip;
        return;
    }
    for (int64_t i = 0; i < count / 2; i++) {
        codes[2 * i] = from[i] & 15;
        codes[2 * i + 1] = from[i] >> 4;
    }
    if (count % 2)
        codes[count - 1] = from[count / 2] & 15;
}

/* `count` is a whole number of words. */
static void put_run(const struct packed_format *format, const uint8_t *restrict codes, int64_t count,
                    uint8_t *restrict to)
{
    if (format->bits == 8)
        memcpy(to, codes, (size_t)count);
    else
        for (int64_t i = 0; i < count / 2; i++)
            to[i] = (uint8_t)(codes[2 * i] | codes[2 * i + 1] << 4);
}

/* GPTQ's words are moved a rectangle at a time, so that both sides stay in the cache. */
#define RUN_ROWS 16
#define RUN_COLUMNS 256
#define EACH_RUN(shape)                                                           \
    for (int64_t top = 0; top < (shape).rows; top += RUN_ROWS)                    \
        for (int64_t column = 0; column < (shape).columns; column += RUN_COLUMNS) \
            for (int64_t row = top; row < MIN(top + RUN_ROWS, (shape).rows); row++)

static void get_gptq(struct packed_shape shape, const uint8_t *array, uint8_t *codes)
{
    int per_word = 32 / shape.format->bits;
    EACH_RUN(shape)
    {
        uint8_t run[RUN_COLUMNS] = {0};
        int64_t count = MIN(RUN_COLUMNS, shape.columns - column), words = count / per_word;
        const uint8_t *from = array + 4 * (column / per_word * shape.rows + row);
        for (int64_t i = 0; i < words; i++)
            memcpy(run + 4 * i, from + 4 * i * shape.rows, 4);
        get_run(shape.format, run, count, codes + row * shape.columns + column);
    }
}

static void put_gptq(struct packed_shape shape, const uint8_t *codes, uint8_t *array)
{
    int per_word = 32 / shape.format->bits;
    EACH_RUN(shape)
    {
        uint8_t run[RUN_COLUMNS], *to = array + 4 * (column / per_word * shape.rows + row);
        int64_t count = MIN(RUN_COLUMNS, shape.columns - column), words = count / per_word;
        put_run(shape.format, codes + row * shape.columns + column, count, run);
        for (int64_t i = 0; i < words; i++)
            memcpy(to + 4 * i * shape.rows, run + 4 * i, 4);
    }
}

static uint32_t word_at(const uint8_t *array, int64_t index)
{
    uint32_t word;
    memcpy(&word, array + 4 * index, sizeof word);
    return word;
}

static int awq_shift(int64_t row)
{
    return (int)(row % 2 * 16 + row / 2 % 4 * 4);
}

static void get_awq(struct packed_shape shape, const uint8_t *array, uint8_t *codes)
{
    for (int64_t column = 0; column < shape.columns; column += RUN_COLUMNS)
        for (int64_t top = 0; top < shape.rows; top += 8) {
            uint32_t words[RUN_COLUMNS];
            int64_t count = MIN(RUN_COLUMNS, shape.columns - column);
            for (int64_t i = 0; i < count; i++)
                words[i] = word_at(array, ((column + i) * shape.rows + top) / 8);
            for (int64_t row = top; row < top + 8; row++) {
                uint8_t *to = codes + row * shape.columns + column;
                for (int64_t i = 0; i < count; i++)
                    to[i] = words[i] >> awq_shift(row) & 15;
            }
        }
}

/* In a Marlin tile, the code of row n = 16j + 8h + c and column k = 8u + 2t + v is
 *
 *     with 4 bits:   in word 16c + 4t + j,        at bit 16v + 8h + 4u
 *     with 8 bits:   in word 32c + 8t + 2j + h,   at bit 16v + 8u
 *
 * so that lane 4c + t of a warp finds side by side all that it needs. `codes` is at n = 16j + c and k = 2t. */
INLINE void marlin_word(bool put, int bits, uint8_t *codes, int64_t columns, uint8_t *word)
{
    UNROLL
    for (int v = 0; v < 2; v++) {
        UNROLL
        for (int h = 0; h < 2; h++) {
            uint8_t *pair = codes + 8 * h * columns + v, *byte = bits == 4 ? word + 2 * v + h : word + 4 * h + 2 * v;
            if (put && bits == 4) {
                byte[0] = (uint8_t)(pair[0] | pair[8] << 4);
            } else if (put) {
                byte[0] = pair[0];
                byte[1] = pair[8];
            } else {
                pair[0] = bits == 4 ? byte[0] & 15 : byte[0];
                pair[8] = bits == 4 ? byte[0] >> 4 : byte[1];
            }
        }
    }
}

INLINE void marlin_tiles(bool put, int bits, struct packed_shape shape, uint8_t *codes, uint8_t *array)
{
    for (int64_t top = 0; top < shape.rows; top += MARLIN_ROWS)
        for (int c = 0; c < 8; c++)
            for (int64_t column = 0; column < shape.columns; column += MARLIN_COLUMNS) {
                uint8_t *words = array + (column * shape.rows + top * MARLIN_COLUMNS + 128 * c) * bits / 8;
                UNROLL
                for (int i = 0; i < 16; i++) /* i = 4t + j */
                    marlin_word(put, bits, codes + (top + 16 * (i % 4) + c) * shape.columns + column + 2 * (i / 4),
                                shape.columns, words + i * bits);
            }
}

void packed_get_codes(struct packed_shape shape, const uint8_t *array, uint8_t *codes)
{
    const struct packed_format *format = shape.format;
    if (format->layout == LAYOUT_AMX)
        amx_unpack((struct amx_shape){format->bits, shape.rows, shape.columns}, array, codes);
    else if (format->layout == LAYOUT_GPTQ)
        get_gptq(shape, array, codes);
    else if (format->layout == LAYOUT_AWQ)
        get_awq(shape, array, codes);
    else if (format->layout == LAYOUT_MARLIN && format->bits == 4)
        marlin_tiles(false, 4, shape, codes, (uint8_t *)array);
    else if (format->layout == LAYOUT_MARLIN)
        marlin_tiles(false, 8, shape, codes, (uint8_t *)array);
    else
        for (int64_t row = 0; row < shape.rows; row++)
            get_run(format, array + row * row_bytes(shape), shape.columns, codes + row * shape.columns);
}

void packed_put_codes(struct packed_shape shape, const uint8_t *codes, uint8_t *array)
{
    const struct packed_format *format = shape.format;
    assert(format->layout != LAYOUT_AWQ && format->codes != CODES_SIGNED && shape.columns % 8 == 0);
    if (format->layout == LAYOUT_AMX)
        amx_pack((struct amx_shape){format->bits, shape.rows, shape.columns}, codes, array);
    else if (format->layout == LAYOUT_GPTQ)
        put_gptq(shape, codes, array);
    else if (format->layout == LAYOUT_MARLIN && format->bits == 4)
        marlin_tiles(true, 4, shape, (uint8_t *)codes, array);
    else if (format->layout == LAYOUT_MARLIN)
        marlin_tiles(true, 8, shape, (uint8_t *)codes, array);
    else
        put_run(format, codes, shape.rows * shape.columns, array);
}

/* Where a row's scales are, in bytes. Marlin orders them as a lane uses them: with its weights if there are several
 * groups, and otherwise with its results. */
static struct slab scales_of_row(struct packed_shape shape, int64_t row)
{
    enum packed_layout layout = shape.format->layout;
    int64_t groups = packed_groups(shape), size = type_bytes(shape.format->scale_type, 1);
    if (layout == LAYOUT_ROWS || layout == LAYOUT_AMX)
        return (struct slab){row * groups * size, size, size, groups};
    if (layout == LAYOUT_MARLIN)
        row = groups > 1 ? row / 64 * 64 + row % 8 * 8 + row / 8 % 8
                         : row / 32 * 32 + row / 2 % 4 * 8 + row / 8 % 4 * 2 + row % 2;
    return (struct slab){row * size, size, shape.rows * size, groups};
}

static float scale_factor(const struct packed_format *format)
{
    return format->layout == LAYOUT_AMX ? (float)amx_step_factor(format->bits) : 1;
}

void packed_get_scales(struct packed_shape shape, const uint8_t *array, int64_t row, float *scales)
{
    struct slab where = scales_of_row(shape, row);
    enum type type = shape.format->scale_type;
    for (int64_t g = 0; g < where.lines; g++) {
        const uint8_t *at = array + where.offset + g * where.stride;
        scales[g] = type == TYPE_BF16      ? bf16_widen(load_u16(at))
                    : type == TYPE_F16     ? f16_widen(load_u16(at))
                    : type == TYPE_F32     ? float_from_bits(word_at(at, 0)) * scale_factor(shape.format)
                    : type == TYPE_F8_E4M3 ? e4m3_widen(*at)
                                           : e8m0_widen(*at);
    }
}

void packed_put_scales(struct packed_shape shape, const float *scales, int64_t row, uint8_t *array)
{
    struct slab where = scales_of_row(shape, row);
    enum type type = shape.format->scale_type;
    for (int64_t g = 0; g < where.lines; g++) {
        uint8_t *at = array + where.offset + g * where.stride;
        if (type == TYPE_F32)
            memcpy(at, &(float){scales[g] / scale_factor(shape.format)}, 4);
        else
            memcpy(at, &(uint16_t){type == TYPE_F16 ? f16_narrow(scales[g]) : bf16_narrow(scales[g])}, 2);
    }
}

int packed_zero(struct packed_shape shape, const uint8_t *array, int64_t row, int64_t group)
{
    const struct packed_format *format = shape.format;
    int bits = format->bits, per_word = 32 / bits, mask = (1 << bits) - 1;
    if (format->zeros == ZEROS_NONE)
        return 1 << (bits - 1);
    if (format->zeros == ZEROS_BYTES)
        return (array[row * packed_groups(shape) + group] + (1 << (bits - 1))) & mask;

    int64_t word = row / per_word, shift = format->layout == LAYOUT_AWQ ? awq_shift(row) : row % per_word * bits;
    if (format->layout == LAYOUT_MARLIN) {
        int64_t j = row / 16 % 4;
        word = bits == 4 ? row / 64 * 8 + row % 8 : row / 64 * 16 + row % 8 * 2 + j / 2;
        shift = row / 8 % 2 * 16 + (bits == 4 ? 4 * j : j % 2 * 8);
    }
    word = format->layout == LAYOUT_ROWS ? word * packed_groups(shape) + group : group * (shape.rows / per_word) + word;
    uint32_t ones = format->zeros == ZEROS_LESS_ONE ? UINT32_MAX / (uint32_t)mask : 0;
    return (int)((word_at(array, word) + ones) >> shift) & mask;
}
