/* From a checkpoint's true maths to what GGUF can say. */
#ifndef INGOT_CONVERTERS_GGUF_NARROW_H
#define INGOT_CONVERTERS_GGUF_NARROW_H

#include "common/reporter.h"
#include "formats/model/model.h"

/* Gives a checkpoint the keys and tensors that make llama.cpp compute it. A setting that llama.cpp would compute
 * differently is restated exactly, or limits the declared context, or is refused. A GGUF source is left as it is. */
bool gguf_narrow(struct model *model, const struct reporter *reporter, struct error *err);

/* The part of that which cannot fail: the keys of the hyperparameter table. */
void gguf_set_hparams(struct model *model);

#endif
