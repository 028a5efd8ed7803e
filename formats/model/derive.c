#include "formats/model/derive.h"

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
