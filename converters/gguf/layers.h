/* The keys that say how many layers a model has and of what kind each is. */
#ifndef INGOT_CONVERTERS_GGUF_LAYERS_H
#define INGOT_CONVERTERS_GGUF_LAYERS_H

#include "formats/model/model.h"

/* Refuses an order of layers that GGUF cannot state. */
bool gguf_write_layers(struct model *model, struct error *err);
bool gguf_read_layers(struct model *model, struct error *err);

/* Removes layers, and restates the keys of a model that has them already. */
bool gguf_prune(struct model *model, const bool pruned[MAX_LAYERS], struct error *err);
bool gguf_drop_predictors(struct model *model, struct error *err);

#endif
