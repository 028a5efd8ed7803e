#include "quant/encode.h"

#include "common/half.h"
#include "formats/layout/codec.h"

#include <float.h>
#include <math.h>

/* A block type's scales are F16, so it has F16's range. */
static float largest_weight(enum type from, enum type to)
{
    if (from == to || to == TYPE_F32)
        return FLT_MAX;
    return to == TYPE_BF16 ? bf16_widen(0x7F7F) : F16_MAX;
}

static bool fail_weight(float value, int64_t row, int64_t column, enum type type, struct error *err)
{
    if (isfinite(value))
        error_set(err, false, "%g is too large for %s; write this tensor as BF16 or F32", value, type_name(type));
    else
        error_set(err, false, "the weight is %s; the source is broken", isnan(value) ? "NaN" : "infinite");
    return fail_in(err, "row %" PRId64 ", column %" PRId64, row, column);
}

bool encode_rows(struct encoder *encoder, const struct view *view, int64_t first, int64_t count, enum type type,
                 struct column_weights importance, const void **bytes, struct error *err)
{
    const struct codec *codec = codec_for(encoder->isa);
    int64_t columns = view->columns, strip_rows = MIN(count, SOLVER_ROWS);
    bool copy = view->type == type;
    if (!buffer_reserve(&encoder->stored, count * view_row_bytes(view), err) ||
        !buffer_reserve(&encoder->strip, type_bytes(TYPE_F32, strip_rows * columns), err) ||
        !buffer_reserve(&encoder->encoded, copy ? 0 : type_bytes(type, count * columns), err) ||
        !view_read(view, first, count, encoder->stored.data, err))
        return false;
    *bytes = copy ? encoder->stored.data : encoder->encoded.data;

    float *strip = encoder->strip.data;
    for (int64_t row = 0; row < count && type_is_decodable(type); row += strip_rows) {
        int64_t rows = MIN(strip_rows, count - row);
        codec->decode(view->type, (char *)encoder->stored.data + row * view_row_bytes(view), rows * columns, strip);
        int64_t bad = codec->find_beyond(strip, rows * columns, largest_weight(view->type, type));
        if (bad >= 0)
            return fail_weight(strip[bad], first + row + bad / columns, bad % columns, type, err);
        if (copy)
            continue;

        uint8_t *out = (uint8_t *)encoder->encoded.data + type_bytes(type, row * columns);
        if (type_is_float(type))
            codec->narrow(type, strip, rows * columns, out);
        else
            solver_for(encoder->isa)->encode(type, strip, rows, columns, importance, out);
    }
    return true;
}

void encoder_free(struct encoder *encoder)
{
    buffer_free(&encoder->stored);
    buffer_free(&encoder->strip);
    buffer_free(&encoder->encoded);
}
