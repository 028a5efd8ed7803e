/* A job that writes only a model's routed experts, as a folder for KTransformers. */
#ifndef INGOT_QUANT_EXPERT_PLAN_H
#define INGOT_QUANT_EXPERT_PLAN_H

#include "common/reporter.h"
#include "converters/kt/folder.h"
#include "quant/importance.h"
#include "quant/recipe.h"

struct expert_plan {
    struct kt_writer writer;
    struct imatrix_entry *entries; /* one for each of the model's tensors */
    struct coverage coverage;
};

/* Of the recipe, only `allow_requantize` counts. `importance` must outlive the plan. */
bool expert_plan_build(struct expert_plan *plan, const struct model *model, struct kt_format format,
                       const struct recipe *recipe, const struct importance *importance, const char *folder,
                       struct error *err);

/* Streams the experts into the folder and commits it. A failure leaves no file. */
bool expert_plan_run(struct expert_plan *plan, enum isa isa, const struct reporter *reporter, struct error *err);

void expert_plan_free(struct expert_plan *plan);

#endif
