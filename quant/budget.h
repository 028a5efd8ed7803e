/* Chooses a GGUF's types for a size, from measured sensitivities. */
#ifndef INGOT_QUANT_BUDGET_H
#define INGOT_QUANT_BUDGET_H

#include "quant/plan.h"

/* One of the two is 0. */
struct budget {
    int64_t bytes;          /* of all the files */
    double bits_per_weight; /* of the tensors */
};

/* The named mix of about that size. It labels the file, and gives their types to matrices that are never run. */
const struct mix *budget_mix(struct budget budget, const struct model *model);

/* Changes the types of a placed plan, except those that the recipe names. The plan must then be placed again. */
bool budget_spend(struct budget budget, struct plan *plan, const struct recipe *recipe,
                  const struct calibration *calibration, enum isa isa, const struct reporter *reporter,
                  struct error *err);

#endif
