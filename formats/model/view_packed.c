/* Reads packed matrices as blocks that keep their codes and scales or, where no block can, as F32. */
#include "formats/model/view.h"

#include "formats/layout/planar.h"

#include <math.h>
#include <stdlib.h>

static enum type read_type(const struct packed_matrix *packed, int64_t columns)
{
    const struct packed_format *format = &packed->format;
    if (format->codes == CODES_E2M1) {
        enum type type = format->scale_type == TYPE_F8_E4M3 ? TYPE_NVFP4 : TYPE_MXFP4;
        return columns % type_traits[type].block ? TYPE_F32 : type;
    }
    bool needs_nine_bits = format->bits == 8 && format->zeros != ZEROS_NONE;
    if (packed->reordered || needs_nine_bits || columns % 32 || (format->group % 32 && format->group < columns))
        return TYPE_F32;
    return format->codes == CODES_E4M3 ? TYPE_GROUP_F8 : format->layout == LAYOUT_AMX ? TYPE_ROW_I8 : TYPE_GROUP_I8;
}

struct view view_of_packed(const struct packed_matrix *packed, int64_t rows, int64_t columns)
{
    return (struct view){
        .type = read_type(packed, columns),
        .rows = rows,
        .columns = columns,
        .file = packed->arrays[PACKED_CODES].file,
        .offset = packed->arrays[PACKED_CODES].offset,
        .packed = packed,
    };
}

/* An aligned range of rows, in memory. */
struct rows {
    struct packed_shape shape;
    uint8_t *arrays[PACKED_ARRAYS], *codes;
    int32_t *groups;
    float *scales; /* of the row in hand */
    int *zeros;
};

static void make_blocks(const struct rows *rows, const uint8_t *restrict codes, uint8_t *restrict to)
{
    const struct packed_format *format = rows->shape.format;
    int64_t columns = rows->shape.columns;
    for (int64_t at = 0, g = 0; at < columns; g++) {
        uint8_t zero = (uint8_t)(format->codes == CODES_E4M3 ? 0 : rows->zeros[g]);
        for (int64_t end = MIN(at + format->group, columns); at < end; at += 32, to += sizeof(float) + 32) {
            memcpy(to, &rows->scales[g], sizeof(float));
            for (int i = 0; i < 32; i++)
                to[sizeof(float) + i] = (uint8_t)(codes[at + i] - zero);
        }
    }
}

/* ggml's blocks start with the scales' own bytes. */
INLINE void make_fp4_blocks(enum type type, const uint8_t *codes, const uint8_t *scales, int64_t columns, uint8_t *to)
{
    const struct type_traits *traits = &type_traits[type];
    int groups = traits->block / traits->group;
    for (int64_t at = 0; at < columns; at += traits->block, scales += groups, to += traits->bytes) {
        memcpy(to, scales, (size_t)groups);
        plane_write((struct plane){groups, 4, traits->group / 2}, to, traits->block, 0, codes + at);
    }
}

static void make_values(const struct rows *rows, const uint8_t *codes, float *to)
{
    enum code_kind kind = rows->shape.format->codes;
    for (int64_t i = 0; i < rows->shape.columns; i++) {
        int32_t g = rows->groups[i];
        to[i] = rows->scales[g] * (kind == CODES_E4M3   ? e4m3_widen(codes[i])
                                   : kind == CODES_E2M1 ? (float)fp4_levels[codes[i]] / 2
                                                        : (float)(codes[i] - rows->zeros[g]));
    }
}

/* `scale_row` is the row's place in the array of scales. */
static bool make_row(enum type type, const struct rows *rows, int64_t row, int64_t scale_row, void *to,
                     struct error *err)
{
    const uint8_t *codes = rows->codes + row * rows->shape.columns;
    int64_t groups = packed_groups(rows->shape);
    if (type == TYPE_MXFP4 || type == TYPE_NVFP4) {
        const uint8_t *scales = rows->arrays[PACKED_SCALES] + row * groups;
        for (int64_t g = 0; type == TYPE_NVFP4 && g < groups; g++) /* ggml would read these as numbers */
            if (scales[g] == 0x7F || scales[g] > 0x80)
                return fail(err, "an NVFP4 scale is NaN or negative; the file is broken");
        if (type == TYPE_MXFP4)
            make_fp4_blocks(TYPE_MXFP4, codes, scales, rows->shape.columns, to);
        else
            make_fp4_blocks(TYPE_NVFP4, codes, scales, rows->shape.columns, to);
        return true;
    }
    packed_get_scales(rows->shape, rows->arrays[PACKED_SCALES], scale_row, rows->scales);
    for (int64_t g = 0; g < groups; g++)
        rows->zeros[g] = packed_zero(rows->shape, rows->arrays[PACKED_ZEROS], row, g);
    if (type == TYPE_F32)
        make_values(rows, codes, to);
    else
        make_blocks(rows, codes, to);
    return true;
}

static bool read_groups(const struct view *view, struct rows *rows, struct error *err)
{
    const struct packed_matrix *packed = view->packed;
    const struct file *file = packed->groups.file;
    if (file && !file_read(file, packed->groups.offset, 4 * view->columns, rows->groups, err))
        return false;
    for (int64_t i = 0; (file || view->type == TYPE_F32) && i < view->columns; i++) {
        int32_t in_order = (int32_t)i / (int32_t)packed->format.group;
        if (!file)
            rows->groups[i] = in_order;
        else if (rows->groups[i] < 0 || rows->groups[i] >= packed_groups(rows->shape))
            return fail(err, "%s: a g_idx names a group that has no scale; the file is broken", file->path);
        else if (rows->groups[i] != in_order && !packed->reordered)
            return fail(err, "%s: a g_idx reorders its columns, but the config has no desc_act", file->path);
    }
    return true;
}

bool view_read_packed(const struct view *view, int64_t first, int64_t count, void *into, struct error *err)
{
    const struct packed_format *format = &view->packed->format;
    struct packed_shape whole = {format, view->rows, view->columns};
    int64_t multiple = packed_row_multiple(format), top = first - first % multiple;
    struct rows rows = {{format, MIN(round_up(first + count, multiple), view->rows) - top, view->columns}};

    int64_t groups = packed_groups(whole), weights = rows.shape.rows * view->columns;
    int64_t size = 4 * (view->columns + 2 * groups) + weights;
    for (enum packed_array array = 0; array < PACKED_ARRAYS; array++)
        size += slab_bytes(packed_slab(whole, array, top, rows.shape.rows));
    rows.groups = alloc_scratch(size, err);
    if (!rows.groups)
        return false;
    rows.zeros = rows.groups + view->columns;
    rows.scales = (float *)(rows.zeros + groups);
    rows.codes = (uint8_t *)(rows.scales + groups);

    bool ok = read_groups(view, &rows, err);
    uint8_t *next = rows.codes + weights;
    for (enum packed_array array = 0; array < PACKED_ARRAYS; array++) {
        struct slab slab = packed_slab(whole, array, top, rows.shape.rows);
        slab.offset += view->packed->arrays[array].offset;
        rows.arrays[array] = next;
        next += slab_bytes(slab);
        ok = ok && (!slab.lines || file_read_slab(view->packed->arrays[array].file, slab, rows.arrays[array], err));
    }
    if (ok)
        packed_get_codes(rows.shape, rows.arrays[PACKED_CODES], rows.codes);
    for (int64_t row = first; ok && row < first + count; row++)
        ok = make_row(view->type, &rows, row - top, row / format->block_rows - top / format->block_rows,
                      (char *)into + (row - first) * view_row_bytes(view), err) ||
             fail_in(err, "%s", view->file->path);
    free(rows.groups);
    return ok;
}
