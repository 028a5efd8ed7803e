/* Reads some rows of a view and gives their bytes in another type. */
#ifndef INGOT_QUANT_ENCODE_H
#define INGOT_QUANT_ENCODE_H

#include "common/cpu.h"
#include "common/memory.h"
#include "formats/model/view.h"
#include "quant/solver.h"

/* One thread's scratch space. */
struct encoder {
    enum isa isa;
    struct buffer stored, strip, encoded;
};

/* `*bytes` is valid until the next call. Rows already of this type are checked and passed through. A weight that is
 * not finite, or too large for the type, is an error that names its row and column. */
bool encode_rows(struct encoder *encoder, const struct view *view, int64_t first, int64_t count, enum type type,
                 struct column_weights importance, const void **bytes, struct error *err);

void encoder_free(struct encoder *encoder);

#endif
