/* Follows a model and its reference through the layers, on the first tokens of a corpus. */
#ifndef INGOT_VERIFY_TRACE_H
#define INGOT_VERIFY_TRACE_H

#include "verify/evaluate.h"

/* Errors are relative RMS, with every token's residual stream counting alike. */
struct layer_trace {
    double error;     /* of the residual stream after the layer */
    double own[2];    /* of what attention and the FFN add, given the reference's input */
    double agreement; /* the share of the reference's experts that the model chooses too; NaN without experts */
    int32_t expert_tokens[MAX_EXPERTS]; /* in the reference */
};

struct trace {
    int64_t tokens;
    struct layer_trace *layers; /* the caller frees them; NULL if the models differ in size */
};

bool trace_layers(struct trace *trace, const struct subject *subject, const struct subject *reference,
                  const struct corpus *corpus, struct device *device, enum isa isa, const struct reporter *reporter,
                  struct error *err);

#endif
