/* One token's choice of experts, in plain C that the CPU and a GPU both run. */
#ifndef INGOT_ENGINE_ROUTE_TOKEN_H
#define INGOT_ENGINE_ROUTE_TOKEN_H

#include "engine/routing.h"

#include <math.h>

struct route_rule {
    struct router router;
    int experts, experts_used;
};

/* Floats of scratch space for one token. */
#define ROUTE_SCRATCH(experts, groups) (2 * (experts) + 3 * (groups))

/* The `count` largest, best first; of equals, the earlier. An insertion sort that keeps the best few. */
static inline void keep_best(const float *values, int total, int count, struct choice *best)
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

static inline void keep_best_groups(const struct route_rule *rule, float *merits, float *worths)
{
    const struct router *router = &rule->router;
    struct choice *best = (struct choice *)(worths + router->groups);
    int size = rule->experts / router->groups;
    for (int group = 0; group < router->groups; group++) {
        struct choice two[2] = {0};
        keep_best(merits + group * size, size, 2, two);
        worths[group] = two[0].weight + (router->groups_by_best ? 0 : two[1].weight);
    }
    keep_best(worths, router->groups, router->groups_used, best);
    for (int group = 0; group < router->groups; group++) {
        bool kept = false;
        for (int i = 0; i < router->groups_used; i++)
            kept |= best[i].expert == group;
        for (int i = 0; !kept && i < size; i++)
            merits[group * size + i] = -INFINITY;
    }
}

static inline void route_token(const struct route_rule *rule, const float *logits, const float *bias, float *scratch,
                               struct choice *chosen)
{
    const struct router *router = &rule->router;
    bool softmax = router->gating == GATING_SOFTMAX;
    float *scores = scratch, *merits = scores + rule->experts, largest = -INFINITY, sum = 0, chosen_sum = 0;
    for (int expert = 0; expert < rule->experts; expert++)
        largest = MAX(largest, logits[expert]);
    for (int expert = 0; expert < rule->experts; expert++)
        sum += scores[expert] = softmax ? expf(logits[expert] - largest) : 1 / (1 + expf(-logits[expert]));
    for (int expert = 0; expert < rule->experts; expert++) {
        scores[expert] =
            softmax ? scores[expert] / sum : scores[expert] + 0 * sum; /* a NaN must show in every weight */
        merits[expert] = scores[expert] + (bias ? bias[expert] : 0);
    }
    if (router->groups)
        keep_best_groups(rule, merits, merits + rule->experts);
    keep_best(merits, rule->experts, rule->experts_used, chosen);
    for (int i = 0; i < rule->experts_used; i++)
        chosen_sum += chosen[i].weight = scores[chosen[i].expert];
    for (int i = 0; i < rule->experts_used; i++)
        chosen[i].weight *= router->normalize ? router->scale / (chosen_sum + 1e-20F) : router->scale;
}

#endif
