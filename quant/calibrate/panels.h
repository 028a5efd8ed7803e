/* Calibration's dense algebra. A matrix is cut into panels of columns as wide as the micro-kernel, so that no product
 * has to pack it again. */
#ifndef INGOT_QUANT_CALIBRATE_PANELS_H
#define INGOT_QUANT_CALIBRATE_PANELS_H

#include "common/cpu.h"
#include "common/memory.h"
#include "engine/matrix.h"

/* Every target's width divides this. */
#define MAX_PANEL 64

/* Each panel holds all the rows, row-major. */
struct panels {
    float *data;
    int64_t rows, count;
    int shift; /* the width is 2 to this power */
};

static inline int panel_width(struct panels panels)
{
    return 1 << panels.shift;
}

static inline float *panel_row(struct panels panels, int64_t panel, int64_t row)
{
    return panels.data + ((panel * panels.rows + row) << panels.shift);
}

static inline float *panels_at(struct panels panels, int64_t row, int64_t column)
{
    return panel_row(panels, column >> panels.shift, row) + (column & (panel_width(panels) - 1));
}

struct range {
    int64_t first, end;
};

/* out[i] += scale * the sum over k of left(i, k) * right[k], where `out` and `right` are single panels. */
struct panel_product {
    struct panels left;
    bool transposed; /* left(i, k) is in row k; otherwise the depth must be whole panels */
    const float *right;
    float *out;
    struct range rows, depth;
    float scale;
    int threads; /* that may share its rows; see `threads_for_each` */
    bool packed; /* both factors come from `pack` */
};

/* A loop gives each of its `units` to one thread. Where threads outnumber units, the idle ones help with products. */
int threads_for_each(int64_t units);

struct panel_kernels {
    int shift;
    int tokens_per_row; /* of a packed matrix: 2 where the hardware multiplies pairs of BF16 */
    void (*multiply)(const struct panel_product *product);

    /* Makes one row of a packed matrix from `tokens_per_row` tokens. */
    void (*pack)(const struct weighted_row *tokens, int64_t columns, struct panels to, int64_t row);

    /* Turns at most a panel's width of dense rows into one panel, with a row for each of their columns. */
    void (*turn)(const float *dense, int64_t rows, int64_t columns, float *panel);
};

const struct panel_kernels *panel_kernels_for(enum isa isa);

/* A matrix of zeros in `memory`. */
bool panels_reserve(struct panels *panels, struct buffer *memory, enum isa isa, int64_t rows, int64_t columns,
                    struct error *err);

#endif
