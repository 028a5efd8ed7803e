/* A job, fixed in full before a byte is written: every tensor's type, file and offset. */
#ifndef INGOT_QUANT_PLAN_H
#define INGOT_QUANT_PLAN_H

#include "common/cpu.h"
#include "common/reporter.h"
#include "converters/gguf/writer.h"
#include "quant/calibrate/calibrate.h"
#include "quant/importance.h"
#include "quant/recipe.h"

/* Arrays follow the model's tensors. */
struct plan {
    const struct model *model;
    const struct importance *importance;
    enum type *wanted; /* differs from the placement's type where the row forced a fallback */
    struct placement *placements;
    struct imatrix_entry *entries;
    struct output output;
    struct coverage coverage;
    struct route_rules rules;
    struct route_log routes;
};

/* Chooses the types, and records them in the model's metadata. `importance` must outlive the plan. */
bool plan_choose_types(struct plan *plan, struct model *model, const struct recipe *recipe,
                       const struct importance *importance, struct error *err);

/* Follows a change to `wanted`. */
bool plan_retype(struct plan *plan, struct error *err);

/* The types, as --tensor-type-file reads them. */
struct text plan_type_rules(const struct plan *plan);

/* Fixes files and offsets. Call it again after any change to the metadata or the types. */
bool plan_place(struct plan *plan, const char *path, const struct split_options *split, struct error *err);

/* Adds the plans' outputs to a job, starts it, and streams their one model into them. The caller ends the job.
 * `calibration` may be NULL. */
bool plans_run(struct plan *plans, int count, struct calibration *calibration, struct output_job *output, enum isa isa,
               struct error *err);

void plan_free(struct plan *plan);

#endif
