#include "engine/routing.h"

#include "common/memory.h"

#include <math.h>
#include <stdlib.h>

/* The `count` largest, best first; of equals, the earlier. An insertion sort that keeps the best few. */
static void keep_best(const float *values, int total, int count, struct choice *best)
{
    for (int32_t i = 0; i < total; i++) {
        int at = MIN(i, count);
        for (; at > 0 && values[i] > best[at - 1].weight; at--)
            if (at < count)
                best[at] = best[at - 1];
        if (at < count)
            best[at] = (struct choice){i, values[i]};
    }
}

static void keep_best_groups(const struct hparams *hp, float *merits)
{
    const struct router *router = &hp->router;
    int size = hp->experts / router->groups;
    assert(size > 0);
    float worths[MAX_EXPERTS];
    struct choice best[MAX_EXPERTS] = {0};
    bool kept[MAX_EXPERTS] = {0};
    for (int group = 0; group < router->groups; group++) {
        keep_best(merits + group * size, size, 2, best);
        worths[group] = best[0].weight + (router->groups_by_best ? 0 : best[1].weight);
    }
    keep_best(worths, router->groups, router->groups_used, best);
    for (int i = 0; i < router->groups_used; i++)
        kept[best[i].expert] = true;
    for (int expert = 0; expert < hp->experts; expert++)
        merits[expert] = kept[expert / size] ? merits[expert] : -INFINITY;
}

static void choose_for_token(const struct hparams *hp, const float *logits, const float *bias, struct choice *chosen)
{
    const struct router *router = &hp->router;
    bool softmax = router->gating == GATING_SOFTMAX;
    float scores[MAX_EXPERTS], merits[MAX_EXPERTS] = {0}, largest = -INFINITY, sum = 0, chosen_sum = 0;
    for (int expert = 0; expert < hp->experts; expert++)
        largest = MAX(largest, logits[expert]);
    for (int expert = 0; expert < hp->experts; expert++)
        sum += scores[expert] = softmax ? expf(logits[expert] - largest) : 1 / (1 + expf(-logits[expert]));
    for (int expert = 0; expert < hp->experts; expert++) {
        scores[expert] =
            softmax ? scores[expert] / sum : scores[expert] + 0 * sum; /* a NaN must show in every weight */
        merits[expert] = scores[expert] + (bias ? bias[expert] : 0);
    }
    if (router->groups)
        keep_best_groups(hp, merits);
    keep_best(merits, hp->experts, hp->experts_used, chosen);
    for (int i = 0; i < hp->experts_used; i++)
        chosen_sum += chosen[i].weight = scores[chosen[i].expert];
    for (int i = 0; i < hp->experts_used; i++)
        chosen[i].weight *= router->normalize ? router->scale / (chosen_sum + 1e-20F) : router->scale;
}

void routing_choose(struct routing *routing, const struct hparams *hp, const float *logits, const float *bias,
                    int64_t tokens)
{
    struct choice *chosen = alloc_zeroed((size_t)(tokens * hp->experts_used), sizeof *chosen);
#pragma omp parallel for
    for (int64_t t = 0; t < tokens; t++)
        choose_for_token(hp, logits + t * hp->experts, bias, chosen + t * hp->experts_used);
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
