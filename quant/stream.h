/* Runs a function over a model's weights in bounded units of rows, on every thread and in the order of the files. */
#ifndef INGOT_QUANT_STREAM_H
#define INGOT_QUANT_STREAM_H

#include "common/cpu.h"
#include "common/memory.h"
#include "common/output_job.h"
#include "quant/importance.h"

/* A view to stream, and what to call it in errors: `name`, or if that is NULL view `index` of `tensor`. */
struct piece {
    const struct view *view;
    const struct tensor *tensor;
    int index;
    const char *name;
};

struct unit {
    const struct tensor *tensor;
    const struct view *view;
    int index;
    int64_t first, count;
    const char *source; /* a path to name in errors */
    enum isa isa;
    const void *stored; /* the rows, in the view's type */
    int64_t piece;      /* its number in the job */
    const char *name;
};

static inline const uint8_t *unit_row(const struct unit *unit, int64_t row)
{
    return (const uint8_t *)unit->stored + row * view_row_bytes(unit->view);
}

/* One thread's scratch space. */
struct workspace {
    struct buffer stored;                     /* the stream's own */
    struct buffer strip, work, codes, result; /* for the job */
    struct importance_memory importance;
};

void workspace_free(struct workspace *workspace);

struct stream_job {
    const struct model *model;
    const struct piece *pieces; /* NULL for every view of the model */
    int64_t piece_count;
    int64_t first_piece;  /* the number of the first */
    const bool *skipped;  /* by piece; may be NULL */
    int row_multiple;     /* units start at multiples of it */
    int64_t unit_weights; /* at least about this many; may be 0 */
    enum isa isa;
    const struct reporter *reporter;
    bool (*run)(void *context, const struct unit *unit, struct workspace *workspace, struct error *err);
    void *context;
    struct output_job *output; /* if set, it is told of every unit, and those that it has already are skipped */
};

/* A piece for every view, tensor by tensor. The caller frees them. */
struct piece *stream_list_views(const struct model *model, int64_t *count);

/* A unit with all the rows of one of the job's listed pieces. */
struct unit stream_whole_piece(const struct stream_job *job, int64_t index);

/* Stops at the first failure. */
bool stream_run(const struct stream_job *job, struct error *err);

/* Decodes every weight of the job, which needs no `run`. */
bool stream_check_finite(struct stream_job job, struct error *err);

/* For an error about activations that are not finite: if a weight is the cause, names it instead. Returns false. */
bool stream_blame_weight(const struct model *model, enum isa isa, struct error *err);

/* Reads a unit's rows. A stream has done that for its own. */
bool unit_load(struct unit *unit, struct buffer *into, struct error *err);

/* Says in an error which matrix the unit is of. Returns false. */
bool unit_fail(const struct unit *unit, struct error *err);

/* Decodes `count` rows from row `row` of the unit. A weight that is not finite, or
 * is beyond `limit`, is an error that says where it is and that it is too large for `target`. Returns NULL then. */
const float *unit_decode(const struct unit *unit, struct buffer *into, int64_t row, int64_t count, float limit,
                         const char *target, struct error *err);

#endif
