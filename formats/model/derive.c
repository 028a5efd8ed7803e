#include "formats/model/derive.h"

#include <math.h>
#include <stdlib.h>

static struct view derived(struct arena *arena, struct view base, const void *detail)
{
    struct view view = base;
    view.base = arena_copy(arena, &base, sizeof base);
    view.detail = detail;
    return view;
}

static bool read_slice(const struct view *view, int64_t first, int64_t count, void *into, struct error *err)
{
    return view_read(view->base, first + *(const int64_t *)view->detail, count, into, err);
}

struct view view_slice(struct arena *arena, struct view base, int64_t first, int64_t rows)
{
    struct view view = base;
    if (rows < base.rows && (base.derive || base.packed)) {
        view = derived(arena, base, arena_copy(arena, &first, sizeof first));
        view.derive = read_slice;
    }
    if (!view.derive)
        view.offset += type_bytes(base.type, first * (base.transposed_stride ? 1 : base.columns));
    view.rows = rows;
    return view;
}

/* Reads the base a span at a time, each of which is about twice as long as what is taken from it, or short. */
static bool read_mapped_rows(const struct view *view, int64_t first, int64_t count, void *into, struct error *err)
{
    enum { SHORT_SPAN = 256 };
    const int32_t *map = (const int32_t *)view->detail + first;
    int64_t row_bytes = view_row_bytes(view);
    bool ok = true;
    for (int64_t row = 0, end; ok && row < count; row = end) {
        int64_t low = map[row], high = low;
        for (end = row + 1; end < count && MAX(high, map[end]) - MIN(low, map[end]) < 2 * (end - row) + SHORT_SPAN;
             end++) {
            low = MIN(low, map[end]);
            high = MAX(high, map[end]);
        }
        char *span = alloc_scratch((high + 1 - low) * row_bytes, err);
        ok = span && view_read(view->base, low, high + 1 - low, span, err);
        for (int64_t i = row; ok && i < end; i++)
            memcpy((char *)into + i * row_bytes, span + (map[i] - low) * row_bytes, (size_t)row_bytes);
        free(span);
    }
    return ok;
}

struct view view_map_rows(struct arena *arena, struct view base, const int32_t *map, int64_t rows)
{
    struct view view = derived(arena, base, map);
    view.derive = read_mapped_rows;
    view.rows = rows;
    return view;
}

/* A view of new values, which are no longer a packed matrix's codes. */
static struct view computed(struct arena *arena, struct view base, const void *detail, size_t size)
{
    struct view view = derived(arena, base, arena_copy(arena, detail, size));
    view.type = TYPE_F32;
    view.factor = 0;
    view.packed = NULL;
    return view;
}

static bool read_changed(const struct view *view, int64_t first, int64_t count, void *into, struct error *err)
{
    const struct change *change = view->detail;
    float *values = into;
    if (!view_read_values(view->base, first, count, values, err))
        return false;
    for (int64_t i = 0; i < count * view->columns; i++)
        values[i] = (change->exponential ? (float)exp((double)values[i]) : values[i]) * change->scale + change->shift;
    return true;
}

struct view view_change(struct arena *arena, struct view base, struct change change)
{
    struct view view = computed(arena, base, &change, sizeof change);
    view.derive = read_changed;
    return view;
}

static bool read_scaled(const struct view *view, int64_t first, int64_t count, void *into, struct error *err)
{
    const struct scaling *scaling = view->detail;
    if (!view_read_values(view->base, first, count, into, err))
        return false;
    for (int64_t row = 0; row < count; row++) {
        float *values = (float *)into + row * view->columns, factor = scaling->rows ? scaling->rows[first + row] : 1;
        for (int64_t i = 0; i < view->columns; i++)
            values[i] *= scaling->columns ? factor * scaling->columns[i] : factor;
    }
    return true;
}

struct view view_scale(struct arena *arena, struct view base, struct scaling scaling)
{
    struct view view = computed(arena, base, &scaling, sizeof scaling);
    view.derive = read_scaled;
    return view;
}

bool view_is_scaled(const struct view *view)
{
    return view->derive == read_scaled;
}

void view_rescale_energies(const struct view *view, float *energies)
{
    for (; view_is_scaled(view); view = view->base) {
        const float *factors = ((const struct scaling *)view->detail)->columns;
        for (int64_t i = 0; factors && i < view->columns; i++)
            energies[i] /= factors[i] * factors[i];
    }
}

struct column_map {
    const int32_t *map;
    int64_t unit;
};

static bool read_mapped_columns(const struct view *view, int64_t first, int64_t count, void *into, struct error *err)
{
    const struct column_map *columns = view->detail;
    int64_t run = type_bytes(view->type, columns->unit), row_bytes = view_row_bytes(view->base);
    char *rows = alloc_scratch(count * row_bytes, err), *to = into;
    bool ok = rows && view_read(view->base, first, count, rows, err);
    for (int64_t row = 0; ok && row < count; row++)
        for (int64_t i = 0; i < view->columns / columns->unit; i++, to += run)
            memcpy(to, rows + row * row_bytes + columns->map[i] * run, (size_t)run);
    free(rows);
    return ok;
}

struct view view_map_columns(struct arena *arena, struct view base, const int32_t *map, int64_t runs, int64_t unit)
{
    if (unit % type_traits[base.type].block)
        base = view_change(arena, base, (struct change){.scale = 1});
    struct view view =
        derived(arena, base, arena_copy(arena, &(struct column_map){map, unit}, sizeof(struct column_map)));
    view.derive = read_mapped_columns;
    view.columns = runs * unit;
    return view;
}

int64_t view_stored_column(const struct view *view, int64_t column)
{
    while (view->derive && view->derive != read_mapped_columns)
        view = view->base;
    const struct column_map *columns = view->derive ? view->detail : NULL;
    return columns ? columns->map[column / columns->unit] * columns->unit + column % columns->unit : column;
}

static bool read_turned(const struct view *view, int64_t first, int64_t count, void *into, struct error *err)
{
    float *all = alloc_scratch(type_bytes(TYPE_F32, view->rows * view->columns), err), *to = into;
    bool ok = all && view_read_values(view->base, 0, view->columns, all, err);
    for (int64_t row = first; ok && row < first + count; row++)
        for (int64_t column = 0; column < view->columns; column++)
            *to++ = all[column * view->rows + row];
    free(all);
    return ok;
}

struct view view_transpose(struct arena *arena, struct view base)
{
    struct view view = base;
    if (base.derive == read_turned)
        return *base.base;
    bool in_file = base.file && !base.derive && !base.packed && type_is_float(base.type);
    if (in_file && (!base.transposed_stride || base.transposed_stride == base.rows)) {
        view.transposed_stride = base.transposed_stride ? 0 : base.columns;
    } else {
        view = computed(arena, base, "", 0);
        view.derive = read_turned;
    }
    view.rows = base.columns;
    view.columns = base.rows;
    return view;
}

static bool read_updated(const struct view *view, int64_t first, int64_t count, void *into, struct error *err)
{
    const struct low_rank *update = view->detail;
    int64_t rank = update->right.rows;
    float *right = alloc_scratch(type_bytes(TYPE_F32, rank * (view->columns + count)), err);
    float *left = right ? right + rank * view->columns : NULL;
    bool ok = right && view_read_values(&update->right, 0, rank, right, err) &&
              view_read_values(&update->left, first, count, left, err) &&
              view_read_values(view->base, first, count, into, err);
    if (ok)
        codec_for(isa_best())->add_product(left, right, count, rank, view->columns, update->scale, into);
    free(right);
    return ok;
}

struct view view_add_low_rank(struct arena *arena, struct view base, const struct low_rank *update)
{
    struct view view = computed(arena, base, update, sizeof *update);
    view.derive = read_updated;
    return view;
}
