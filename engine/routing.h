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

struct choice {
    int32_t expert;
    float weight;
};

/* From `hp->experts_used` choices for each token. */
void routing_group(struct routing *routing, const struct hparams *hp, const struct choice *chosen, int64_t tokens);

void routing_free(struct routing *routing);

#endif
