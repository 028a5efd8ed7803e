#include "engine/routing.h"

#include "common/memory.h"

#include <stdlib.h>

void routing_group(struct routing *routing, const struct hparams *hp, const struct choice *chosen, int64_t tokens)
{
    int64_t count = tokens * hp->experts_used;
    *routing = (struct routing){
        .tokens = alloc_zeroed((size_t)count, sizeof *routing->tokens),
        .weights = alloc_zeroed((size_t)count, sizeof *routing->weights),
    };
    int32_t filled[MAX_EXPERTS] = {0};
    for (int64_t i = 0; i < count; i++)
        routing->starts[chosen[i].expert + 1]++;
    for (int expert = 0; expert < hp->experts; expert++)
        routing->starts[expert + 1] += routing->starts[expert];
    for (int64_t i = 0; i < count; i++) {
        int32_t at = routing->starts[chosen[i].expert] + filled[chosen[i].expert]++;
        routing->tokens[at] = (int32_t)(i / hp->experts_used);
        routing->weights[at] = chosen[i].weight;
    }
}

void routing_free(struct routing *routing)
{
    free(routing->tokens);
    free(routing->weights);
    *routing = (struct routing){0};
}
