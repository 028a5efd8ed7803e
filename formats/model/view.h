/* A lazy matrix: where its rows lie, and how to bring them into GGUF's order. */
#ifndef INGOT_FORMATS_MODEL_VIEW_H
#define INGOT_FORMATS_MODEL_VIEW_H

#include "common/file.h"
#include "formats/layout/types.h"

struct view {
    const struct file *file; /* or NULL, and the rows are at `memory` */
    const void *memory;
    int64_t offset; /* of row 0, column 0 */
    enum type type;
    int64_t rows, columns;

    /* If not 0, the file holds the transpose, in rows of this many values. Float types only. */
    int64_t transposed_stride;

    /* If not 0, the file keeps rotary pairs half a head apart; within each head of this many rows, row 2j + b of the
     * view is row j + b * head / 2 of the file. */
    int rotary_head;

    /* If `bits` is not 0, the file holds an AMX matrix's codes, and the rows are read as TYPE_ROW_I8. */
    struct {
        int bits;
        const struct file *scales_file;
        int64_t scales_offset;
    } amx;
};

static inline int64_t view_row_bytes(const struct view *view)
{
    return type_bytes(view->type, view->columns);
}

/* Reads `count` rows, still in the view's type. Safe from any thread. */
bool view_read(const struct view *view, int64_t first, int64_t count, void *into, struct error *err);

#endif
