/* A lazy matrix: where its rows lie, and what is done to them as they are read. */
#ifndef INGOT_FORMATS_MODEL_VIEW_H
#define INGOT_FORMATS_MODEL_VIEW_H

#include "common/memory.h"
#include "formats/layout/codec.h"
#include "formats/layout/packed.h"

struct place {
    const struct file *file;
    int64_t offset;
};

struct packed_matrix {
    struct packed_format format;
    struct place arrays[PACKED_ARRAYS];
    struct place groups; /* GPTQ's I32 group of each column, if the file has that */
    bool reordered;      /* those groups need not be runs of columns */
};

struct view {
    enum type type; /* in which the rows are read */
    float factor;   /* if not 0, the values are those of the rows times this */
    int64_t rows, columns;

    /* Where the first value lies. With no file, the offset counts from `memory`. */
    const struct file *file;
    int64_t offset;
    const void *memory;

    /* If not 0, the file holds the transpose, in rows of this many values. Float types only. */
    int64_t transposed_stride;

    const struct packed_matrix *packed; /* if the rows hold its values, unchanged */

    /* A derived view is made from `base` by `derive`, and its other fields only say where it comes from. */
    bool (*derive)(const struct view *view, int64_t first, int64_t count, void *into, struct error *err);
    const struct view *base;
    const void *detail;
};

static inline int64_t view_row_bytes(const struct view *view)
{
    return type_bytes(view->type, view->columns);
}

/* Reads `count` rows in the view's type. Safe from any thread. */
bool view_read(const struct view *view, int64_t first, int64_t count, void *into, struct error *err);

/* Turns rows that were read into values. */
void view_decode(const struct view *view, const struct codec *codec, const void *stored, int64_t count, float *values);

/* Both at once. */
bool view_read_values(const struct view *view, int64_t first, int64_t count, float *values, struct error *err);

/* The view that is not derived, and from which this one is. */
const struct view *view_root(const struct view *view);

/* Whether many rows are better read at once: a row's values lie apart in the file, or are computed. */
bool view_is_scattered(const struct view *view);

/* As files name it. */
const char *view_type_name(const struct view *view);

/* The float type that suits the values: that of the file, or BF16. */
enum type view_float_type(const struct view *view);

/* The integers that a view's values are multiples of, with one scale for each `group` columns. */
struct levels {
    int low, high;
    int64_t group;
};

/* Returns false if the view is not read in that form. */
bool view_levels(const struct view *view, struct levels *levels);

/* `packed` must outlive the view. */
struct view view_of_packed(const struct packed_matrix *packed, int64_t rows, int64_t columns);
bool view_read_packed(const struct view *view, int64_t first, int64_t count, void *into, struct error *err);

#endif
