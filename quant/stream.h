/* Runs a function over a model's weights in bounded units of rows, on every thread and in the order of the files. */
#ifndef INGOT_QUANT_STREAM_H
#define INGOT_QUANT_STREAM_H

#include "common/cpu.h"
#include "common/memory.h"
#include "common/reporter.h"
#include "formats/model/model.h"

struct unit {
    const struct tensor *tensor;
    const struct view *view;
    int index; /* of the view in its tensor */
    int64_t first, count;
    const char *source; /* a path to name in errors */
    enum isa isa;
    const void *stored; /* the rows, in the view's type */
};

/* One thread's scratch space. */
struct workspace {
    struct buffer stored;                          /* the stream's own */
    struct buffer strip, importance, work, result; /* for the job */
};

struct stream_job {
    const struct model *model;
    bool experts_only;
    int row_multiple; /* units start at multiples of it */
    enum isa isa;
    const struct reporter *reporter;
    bool (*run)(void *context, const struct unit *unit, struct workspace *workspace, struct error *err);
    void *context;
};

/* Stops at the first failure. */
bool stream_run(const struct stream_job *job, struct error *err);

/* Reads a unit's rows. A stream has done that for its own. */
bool unit_load(struct unit *unit, struct buffer *into, struct error *err);

/* Decodes `count` rows from row `row` of the unit. A weight that is not finite, or
 * is beyond `limit`, is an error that says where it is and that it is too large for `target`. Returns NULL then. */
const float *unit_decode(const struct unit *unit, struct buffer *into, int64_t row, int64_t count, float limit,
                         const char *target, struct error *err);

#endif
