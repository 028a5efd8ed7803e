#include "formats/layout/amx.h"

#include <string.h>

#define TILE_BYTES 2048
#define LINE_BYTES 64

int64_t amx_strip_offset(struct amx_shape shape, int64_t row, int64_t column)
{
    int64_t block = row - row % amx_unit(shape.bits), height = MIN(amx_unit(shape.bits), shape.rows - block);
    int64_t width = MIN(AMX_BLOCK_COLUMNS, shape.columns - column);
    return amx_bytes(shape.bits, block * shape.columns + column * height + (row - block) * width);
}

/* Within a strip, the first of the four bytes that hold these four columns of a row. */
static int64_t word_offset(int bits, int row, int64_t column)
{
    return (column >> (bits == 4 ? 7 : 6)) * TILE_BYTES + row / 16 * (TILE_BYTES / 2) + column % 64 / 4 * LINE_BYTES +
           row % 16 * 4;
}

static void pack_tile_row(int bits, const uint8_t *codes, uint8_t zero, uint8_t *to)
{
    uint8_t bytes[64];
    for (int i = 0; i < 64; i++)
        bytes[i] =
            (uint8_t)(bits == 8 ? codes[i] - zero : ((codes[i] - zero) & 15) | (uint8_t)(codes[i + 64] - zero) << 4);
    for (int line = 0; line < 16; line++)
        memcpy(to + line * LINE_BYTES, bytes + 4 * line, 4);
}

void amx_pack(struct amx_shape shape, const uint8_t *codes, int zero, uint8_t *packed)
{
    for (int64_t row = 0; row < shape.rows; row++)
        for (int64_t block = 0; block < shape.columns; block += AMX_BLOCK_COLUMNS) {
            int within = (int)(row % AMX_STRIP_ROWS);
            uint8_t *to = packed + amx_strip_offset(shape, row - within, block) + word_offset(shape.bits, within, 0);
            for (int64_t column = block; column < MIN(block + AMX_BLOCK_COLUMNS, shape.columns);
                 column += amx_unit(shape.bits), to += TILE_BYTES)
                pack_tile_row(shape.bits, codes + row * shape.columns + column, (uint8_t)zero, to);
        }
}

void amx_unpack_32(int bits, const uint8_t *strip, int row, int64_t column, int8_t values[32])
{
    const uint8_t *from = strip + word_offset(bits, row, column);
    int shift = bits == 4 && column % 128 < 64 ? 4 : 0;
    uint32_t words[8], mask = bits == 4 ? 0xF0F0F0F0 : UINT32_MAX;
    for (int line = 0; line < 8; line++) {
        memcpy(&words[line], from + line * LINE_BYTES, 4);
        words[line] = words[line] << shift & mask;
    }
    memcpy(values, words, sizeof words);
}
