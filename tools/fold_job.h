/* ingot-quantize --fold-scales, between planning an output and writing it. */
#ifndef INGOT_TOOLS_FOLD_JOB_H
#define INGOT_TOOLS_FOLD_JOB_H

#include "quant/folds/outputs.h"
#include "tools/write_job.h"

struct fold_job {
    const struct session *session;
    const struct write_values *values;
    struct model *model;
    const struct importance *importance;
    const char *path; /* of the output */
};

/* These do nothing without the option. A dry run only finds the folds. */
bool fold_for_gguf(struct fold_job job, const struct plan *plan, const struct recipe *recipe, struct error *err);
bool fold_for_folder(struct fold_job job, struct folder *folder, struct error *err);

#endif
