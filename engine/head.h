/* The output head, fused with log-softmax and KL divergence. Logits exist only a tile of the vocabulary at a time. */
#ifndef INGOT_ENGINE_HEAD_H
#define INGOT_ENGINE_HEAD_H

#include "engine/forward.h"

struct token_score {
    double nll; /* of the target */
    double kld; /* from the reference's distribution to this one; 0 without a reference */
    int64_t top;
};

/* Scores every live position of `count` finished passes over the same wave and vocabulary, into `scores[pass][row]`.
 * With `has_reference`, the first pass is the reference of the others. */
bool head_score(struct pass *passes, int count, bool has_reference, const int32_t *targets,
                struct token_score *const *scores, struct error *err);

/* All the logits of `count` live positions from `first` on, times the model's logit divisor, into host memory. */
bool head_logits(struct pass *pass, int64_t first, int64_t count, float *logits, struct error *err);

#endif
