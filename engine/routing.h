/* Which experts each token goes to, and with what weight. */
#ifndef INGOT_ENGINE_ROUTING_H
#define INGOT_ENGINE_ROUTING_H

#include "formats/model/hparams.h"

/* The choices, grouped by expert: those of expert e are starts[e] to starts[e + 1], in the order of their tokens. */
struct routing {
    int32_t starts[MAX_EXPERTS + 1];
    int32_t *tokens;
    float *weights;
};

/* From the router's logits, `hp->experts` for each token. The bias, which may be NULL, counts only in the choice. */
void routing_choose(struct routing *routing, const struct hparams *hp, const float *logits, const float *bias,
                    int64_t tokens);

struct choice {
    int32_t expert;
    float weight;
};

/* From choices already made, `hp->experts_used` for each token. */
void routing_group(struct routing *routing, const struct hparams *hp, const struct choice *chosen, int64_t tokens);

void routing_free(struct routing *routing);

#endif
