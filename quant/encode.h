/* Encodes one unit of a stream, by whichever route its source and its target allow. */
#ifndef INGOT_QUANT_ENCODE_H
#define INGOT_QUANT_ENCODE_H

#include "quant/route.h"
#include "quant/stream.h"

struct encoding {
    struct route route;
    struct column_weights importance; /* needed if the route may quantize */
    bool exact;                       /* any rounding is an error */
    struct route_log *log;
};

/* Returns the unit's rows in `type`, valid until the workspace is used again, or NULL. */
const void *encode_as_type(const struct unit *unit, struct workspace *workspace, enum type type,
                           const struct encoding *encoding, struct error *err);

struct packed_target {
    const struct packed_format *format;
    struct integer_grid grid;
    int parts; /* of the columns, each a matrix of its own */
};

/* For each part in turn, a byte for each code, row-major; and likewise the scales. */
struct code_rows {
    uint8_t *codes;
    float *scales;
    int64_t part_codes, part_scales; /* how many each part has */
};

bool encode_as_codes(const struct unit *unit, struct workspace *workspace, const struct packed_target *target,
                     const struct encoding *encoding, struct code_rows *out, struct error *err);

#endif
