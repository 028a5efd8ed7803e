/* Views made from other views. What they refer to is kept in an arena, and maps must last as long. */
#ifndef INGOT_FORMATS_MODEL_DERIVE_H
#define INGOT_FORMATS_MODEL_DERIVE_H

#include "formats/model/view.h"

struct view view_slice(struct arena *arena, struct view base, int64_t first, int64_t rows);

/* Row i is row map[i] of the base. */
struct view view_map_rows(struct arena *arena, struct view base, const int32_t *map, int64_t rows);

/* Run i of `unit` columns is run map[i] of the base. */
struct view view_map_columns(struct arena *arena, struct view base, const int32_t *map, int64_t runs, int64_t unit);

/* Where a column was before view_map_columns, if that made the view. */
int64_t view_stored_column(const struct view *view, int64_t column);

/* For small matrices. Transposing twice gives the first view back. */
struct view view_transpose(struct arena *arena, struct view base);

/* value * scale + shift, where the value is first raised to its exponential if that is asked. */
struct change {
    bool exponential;
    float scale, shift;
};
struct view view_change(struct arena *arena, struct view base, struct change change);

/* A factor for each row and for each column. Either array may be NULL. */
struct scaling {
    const float *rows, *columns;
};
struct view view_scale(struct arena *arena, struct view base, struct scaling scaling);

/* These two see only the scalings that were the last steps in making the view. */
bool view_is_scaled(const struct view *view);

/* Turns the mean squares of the inputs from before the columns were scaled into those that give the same products. */
void view_rescale_energies(const struct view *view, float *energies);

/* base + scale * left * right */
struct low_rank {
    struct view left, right;
    float scale;
};
struct view view_add_low_rank(struct arena *arena, struct view base, const struct low_rank *update);

#endif
