/* A job that writes a folder: experts for KTransformers, or a packed checkpoint. */
#ifndef INGOT_QUANT_FOLDER_PLAN_H
#define INGOT_QUANT_FOLDER_PLAN_H

#include "converters/folder/folder.h"
#include "quant/calibrate/calibrate.h"
#include "quant/encode.h"

struct folder_plan {
    struct folder folder;
    struct route_rules rules;
    struct route_log routes;
    struct imatrix_entry *entries; /* one for each of the model's tensors */
    struct coverage coverage;
};

/* For a folder that is laid out already. `importance` must outlive the plan. */
bool folder_plan_routes(struct folder_plan *plan, const struct importance *importance, struct error *err);

/* For an item that is packed. */
struct packed_target folder_item_target(const struct folder *folder, const struct folder_item *item);

struct route folder_item_route(const struct folder *folder, const struct folder_item *item);

/* Adds the folder to a job, starts it, and streams the model. The caller ends the job. `calibration` may be NULL. */
bool folder_plan_run(struct folder_plan *plan, struct calibration *calibration, struct output_job *output, enum isa isa,
                     struct error *err);

void folder_plan_free(struct folder_plan *plan);

#endif
