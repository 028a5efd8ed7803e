#include "formats/model/view.h"

#include "formats/layout/amx.h"

#define TILE_ROWS 512
#define TILE_COLUMNS 32

/* `tile` holds `columns` runs of `rows` values. */
INLINE void transpose_tile(const char *tile, int64_t rows, int64_t columns, int64_t size, char *into, int64_t row_bytes)
{
    for (int64_t row = 0; row < rows; row++)
        for (int64_t column = 0; column < columns; column++)
            memcpy(into + row * row_bytes + column * size, tile + (column * rows + row) * size, (size_t)size);
}

static bool read_transposed(const struct view *view, int64_t first, int64_t count, char *into, struct error *err)
{
    char tile[sizeof(float) * TILE_ROWS * TILE_COLUMNS];
    int64_t size = type_bytes(view->type, 1), row_bytes = view_row_bytes(view);
    for (int64_t column = 0; column < view->columns; column += TILE_COLUMNS) {
        int64_t columns = MIN(TILE_COLUMNS, view->columns - column);
        for (int64_t row = 0; row < count; row += TILE_ROWS) {
            int64_t rows = MIN(TILE_ROWS, count - row);
            for (int64_t i = 0; i < columns; i++) {
                int64_t at = view->offset + ((column + i) * view->transposed_stride + first + row) * size;
                if (!file_read(view->file, at, rows * size, tile + i * rows * size, err))
                    return false;
            }
            char *corner = into + row * row_bytes + column * size;
            if (size == 2)
                transpose_tile(tile, rows, columns, 2, corner, row_bytes);
            else
                transpose_tile(tile, rows, columns, 4, corner, row_bytes);
        }
    }
    return true;
}

static bool read_rotary(const struct view *view, int64_t first, int64_t count, char *into, struct error *err)
{
    int64_t head = view->rotary_head, row_bytes = view_row_bytes(view);
    for (int64_t row = first; row < first + count; row++, into += row_bytes) {
        int64_t within = row % head;
        int64_t stored = row - within + within / 2 + within % 2 * (head / 2);
        if (!file_read(view->file, view->offset + stored * row_bytes, row_bytes, into, err))
            return false;
    }
    return true;
}

/* The rows from `first` up to `end`, which lie in one strip. */
static bool read_amx_strip(const struct view *view, int64_t first, int64_t end, char *into, struct error *err)
{
    struct amx_shape shape = {view->amx.bits, view->rows, view->columns};
    uint8_t codes[AMX_STRIP_ROWS * AMX_BLOCK_COLUMNS];
    float scales[AMX_STRIP_ROWS];
    int64_t strip = first - first % AMX_STRIP_ROWS;
    if (!file_read(view->amx.scales_file, view->amx.scales_offset + 4 * strip, sizeof scales, scales, err))
        return false;
    for (int64_t block = 0; block < shape.columns; block += AMX_BLOCK_COLUMNS) {
        int64_t width = MIN(AMX_BLOCK_COLUMNS, shape.columns - block);
        if (!file_read(view->file, view->offset + amx_strip_offset(shape, strip, block),
                       amx_bytes(shape.bits, AMX_STRIP_ROWS * width), codes, err))
            return false;
        for (int64_t row = first; row < end; row++) {
            char *to = into + type_bytes(TYPE_ROW_I8, (row - first) * shape.columns + block);
            for (int64_t column = 0; column < width; column += 32, to += type_bytes(TYPE_ROW_I8, 32)) {
                memcpy(to, &scales[row - strip], sizeof *scales);
                amx_unpack_32(shape.bits, codes, (int)(row - strip), column, (int8_t *)to + sizeof *scales);
            }
        }
    }
    return true;
}

static bool read_amx(const struct view *view, int64_t first, int64_t count, char *into, struct error *err)
{
    for (int64_t row = first, end; row < first + count; row = end) {
        end = MIN(round_up(row + 1, AMX_STRIP_ROWS), first + count);
        if (!read_amx_strip(view, row, end, into + (row - first) * view_row_bytes(view), err))
            return false;
    }
    return true;
}

bool view_read(const struct view *view, int64_t first, int64_t count, void *into, struct error *err)
{
    assert(first >= 0 && first + count <= view->rows);
    int64_t row_bytes = view_row_bytes(view);
    if (!view->file) {
        memcpy(into, (const char *)view->memory + first * row_bytes, (size_t)(count * row_bytes));
        return true;
    }
    if (view->amx.bits)
        return read_amx(view, first, count, into, err);
    if (view->transposed_stride)
        return read_transposed(view, first, count, into, err);
    if (view->rotary_head)
        return read_rotary(view, first, count, into, err);
    return file_read(view->file, view->offset + first * row_bytes, count * row_bytes, into, err);
}
