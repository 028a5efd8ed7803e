/* An observer that rounds one tensor of a pass to a reference type, and compares the other types with it on samples. */
#ifndef INGOT_QUANT_CALIBRATE_NOISE_H
#define INGOT_QUANT_CALIBRATE_NOISE_H

#include "engine/forward.h"
#include "quant/solver.h"

struct noise {
    struct observer observer;
    enum isa isa;
    const struct tensor *tensor;
    int views_seen;

    /* Squared errors of the sampled outputs: by type, as its runtime computes, and of the noise itself. */
    double errors[TYPE_COUNT], own_error;

    struct buffer inputs, outputs;
    struct operand operand;
    struct arena arena;
};

struct noise noise_open(enum isa isa);

/* Starts on another tensor. Views made earlier are no longer valid. */
void noise_select(struct noise *noise, const struct tensor *tensor);

/* The view as the observer rounds it, in BF16. `importance` may be NULL, and must last as long. */
const struct view *noise_view(struct noise *noise, const struct view *view, const float *importance);

void noise_close(struct noise *noise, struct backend *backend);

#endif
