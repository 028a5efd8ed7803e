#include "engine/routing.h"

#include "common/memory.h"

#include <math.h>
#include <stdlib.h>

static void choose_for_token(const struct hparams *hp, const float *logits, struct choice *chosen)
{
    int used = hp->experts_used;
    for (int32_t expert = 0; expert < hp->experts; expert++) { /* an insertion sort that keeps the best few */
        int at = MIN(expert, used);
        for (; at > 0 && logits[expert] > chosen[at - 1].weight; at--)
            if (at < used)
                chosen[at] = chosen[at - 1];
        if (at < used)
            chosen[at] = (struct choice){expert, logits[expert]};
    }

    float largest = chosen[0].weight, sum = 0;
    for (int i = 0; i < used; i++)
        chosen[i].weight = expf(chosen[i].weight - largest);
    for (int i = 0; hp->normalize_routing && i < used; i++)
        sum += chosen[i].weight;
    for (int expert = 0; expert < hp->experts; expert++) /* a NaN must show even if its expert was not chosen */
        sum += hp->normalize_routing ? 0 * logits[expert] : expf(logits[expert] - largest);
    for (int i = 0; i < used; i++)
        chosen[i].weight /= sum;
}

void routing_choose(struct routing *routing, const struct hparams *hp, const float *logits, int64_t tokens)
{
    struct choice *chosen = alloc_zeroed((size_t)(tokens * hp->experts_used), sizeof *chosen);
#pragma omp parallel for
    for (int64_t t = 0; t < tokens; t++)
        choose_for_token(hp, logits + t * hp->experts, chosen + t * hp->experts_used);
    routing_group(routing, hp, chosen, tokens);
    free(chosen);
}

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
