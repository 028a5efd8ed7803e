/* Folds and the two kinds of plan. */
#ifndef INGOT_QUANT_FOLDS_OUTPUTS_H
#define INGOT_QUANT_FOLDS_OUTPUTS_H

#include "quant/folder_plan.h"
#include "quant/folds/folds.h"
#include "quant/plan.h"

/* One for each tensor; the caller frees them. With `experts_only`, the runtime takes nothing else from the file. */
struct fold_target *fold_targets_of_gguf(const struct plan *plan, bool experts_only);
struct fold_target *fold_targets_of_folder(const struct folder *folder);

/* A checkpoint's gains and biases are copied from their files. This makes the folded ones come from the model. */
void folder_follow_folds(struct folder *folder);

#endif
