/* Gathers an importance matrix from a forward pass. The sums lie in a nameless scratch file, as doubles, and memory
 * holds only those of the multiplication at hand. */
#ifndef INGOT_QUANT_COLLECTOR_H
#define INGOT_QUANT_COLLECTOR_H

#include "engine/forward.h"
#include "formats/imatrix_sum.h"

/* It must not be moved once it is open. */
struct collector {
    struct observer observer; /* for the pass */
    const struct model *model;
    struct file scratch;
    int64_t *offsets; /* by tensor: where its sums lie, or -1 if it has none of its own */
    struct buffer sums;
};

struct collector_options {
    const char *beside; /* the scratch file goes into this path's folder */
    bool with_head;
};

/* Adds a term to `sum` for each matrix of the model. At any time between waves, it holds what was observed so far. */
bool collector_open(struct collector *collector, const struct model *model, struct collector_options options,
                    struct imatrix_sum *sum, struct error *err);

void collector_close(struct collector *collector);

#endif
