#include "formats/layout/amx.h"

#include <string.h>

#define STRIP_ROWS 32
#define BLOCK_COLUMNS 3584
#define TILE_BYTES 2048
#define LINE_BYTES 64

/* The first of the four bytes that hold a row's first four columns in the block of columns that starts at `column`. */
static int64_t row_offset(struct amx_shape shape, int64_t row, int64_t column)
{
    int64_t block = row - row % amx_unit(shape.bits), height = MIN(amx_unit(shape.bits), shape.rows - block);
    int64_t width = MIN(BLOCK_COLUMNS, shape.columns - column), within = row % STRIP_ROWS;
    int64_t before = block * shape.columns + column * height + (row - within - block) * width;
    return before * shape.bits / 8 + within / 16 * (TILE_BYTES / 2) + within % 16 * 4;
}

static void pack_tile_row(int bits, const uint8_t *codes, uint8_t *to)
{
    uint8_t bytes[64];
    for (int i = 0; i < 64; i++)
        bytes[i] = (uint8_t)(bits == 8 ? codes[i] ^ 0x80 : (codes[i] | codes[i + 64] << 4) ^ 0x88);
    for (int line = 0; line < 16; line++)
        memcpy(to + line * LINE_BYTES, bytes + 4 * line, 4);
}

static void unpack_tile_row(int bits, const uint8_t *from, uint8_t *codes)
{
    uint8_t bytes[64];
    for (int line = 0; line < 16; line++)
        memcpy(bytes + 4 * line, from + line * LINE_BYTES, 4);
    for (int i = 0; i < 64; i++)
        codes[i] = bits == 8 ? bytes[i] ^ 0x80 : (bytes[i] & 15) ^ 8;
    for (int i = 0; bits == 4 && i < 64; i++)
        codes[i + 64] = (bytes[i] >> 4) ^ 8;
}

#define EACH_TILE_ROW(shape)                                                     \
    for (int64_t row = 0; row < (shape).rows; row++)                             \
        for (int64_t block = 0; block < (shape).columns; block += BLOCK_COLUMNS) \
            for (int64_t column = block, at = row_offset(shape, row, block);     \
                 column < MIN(block + BLOCK_COLUMNS, (shape).columns);           \
                 column += amx_unit((shape).bits), at += TILE_BYTES)

void amx_pack(struct amx_shape shape, const uint8_t *codes, uint8_t *packed)
{
    EACH_TILE_ROW(shape) pack_tile_row(shape.bits, codes + row * shape.columns + column, packed + at);
}

void amx_unpack(struct amx_shape shape, const uint8_t *packed, uint8_t *codes)
{
    EACH_TILE_ROW(shape) unpack_tile_row(shape.bits, packed + at, codes + row * shape.columns + column);
}
