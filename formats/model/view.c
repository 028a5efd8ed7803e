#include "formats/model/view.h"

#include <stdlib.h>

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
    int64_t size = type_bytes(view->type, 1), row_bytes = view_row_bytes(view), stride = view->transposed_stride * size;
    for (int64_t column = 0; column < view->columns; column += TILE_COLUMNS)
        for (int64_t row = 0; row < count; row += TILE_ROWS) {
            int64_t rows = MIN(TILE_ROWS, count - row), columns = MIN(TILE_COLUMNS, view->columns - column);
            struct slab slab = {view->offset + column * stride + (first + row) * size, rows * size, stride, columns};
            if (!file_read_slab(view->file, slab, tile, err))
                return false;
            char *corner = into + row * row_bytes + column * size;
            if (size == 2)
                transpose_tile(tile, rows, columns, 2, corner, row_bytes);
            else
                transpose_tile(tile, rows, columns, 4, corner, row_bytes);
        }
    return true;
}

bool view_read(const struct view *view, int64_t first, int64_t count, void *into, struct error *err)
{
    assert(first >= 0 && first + count <= view->rows);
    int64_t row_bytes = view_row_bytes(view);
    if (view->derive)
        return view->derive(view, first, count, into, err);
    if (view->packed)
        return view_read_packed(view, first, count, into, err);
    if (view->transposed_stride)
        return read_transposed(view, first, count, into, err);
    if (view->file)
        return file_read(view->file, view->offset + first * row_bytes, count * row_bytes, into, err);
    memcpy(into, (const char *)view->memory + view->offset + first * row_bytes, (size_t)(count * row_bytes));
    return true;
}

void view_decode(const struct view *view, const struct codec *codec, const void *stored, int64_t count, float *values)
{
    float factor = view->factor;
    codec->decode(view->type, stored, count * view->columns, values);
    for (int64_t i = 0, end = factor != 0 ? count * view->columns : 0; i < end; i++)
        values[i] *= factor;
}

bool view_read_values(const struct view *view, int64_t first, int64_t count, float *values, struct error *err)
{
    void *stored = alloc_scratch(count * view_row_bytes(view), err);
    bool ok = stored && view_read(view, first, count, stored, err);
    if (ok)
        view_decode(view, codec_for(isa_best()), stored, count, values);
    free(stored);
    return ok;
}

const struct view *view_root(const struct view *view)
{
    while (view->derive)
        view = view->base;
    return view;
}

bool view_is_scattered(const struct view *view)
{
    enum packed_layout layout = view->packed ? view->packed->format.layout : LAYOUT_ROWS;
    return view->transposed_stride || (view->derive && view->type == TYPE_F32) ||
           (layout != LAYOUT_ROWS && layout != LAYOUT_AMX);
}

const char *view_type_name(const struct view *view)
{
    view = view_root(view);
    return view->packed ? view->packed->format.name : type_name(view->type);
}

enum type view_float_type(const struct view *view)
{
    view = view_root(view);
    return !view->packed && type_is_float(view->type) ? view->type : TYPE_BF16;
}

bool view_levels(const struct view *view, struct levels *levels)
{
    const struct type_traits *traits = &type_traits[view->type];
    if (view->type == TYPE_GROUP_I8 || view->type == TYPE_ROW_I8) {
        const struct packed_format *format = &view->packed->format;
        int high = (1 << (format->bits - (format->zeros == ZEROS_NONE))) - 1;
        *levels = (struct levels){format->zeros == ZEROS_NONE ? -high - 1 : -high, high, format->group};
        return true;
    }
    *levels = (struct levels){-traits->zero, (1 << traits->bits) - 1 - traits->zero, 32};
    if (view->type == TYPE_MXFP4)
        *levels = (struct levels){fp4_levels[15], fp4_levels[7], 32};
    return view->factor == 0 && choices_have("Q4_0|Q5_0|Q8_0|MXFP4", span_of(traits->name));
}
