/* Rotary embeddings in GGUF's keys, both ways. */
#ifndef INGOT_CONVERTERS_GGUF_ROPE_H
#define INGOT_CONVERTERS_GGUF_ROPE_H

#include "common/reporter.h"
#include "formats/model/model.h"

/* Adds the keys, and any table of frequencies, that make llama.cpp turn as the checkpoint does. */
bool gguf_write_rope(struct model *model, const struct reporter *reporter, struct error *err);

/* What llama.cpp makes of the keys, and then of the tables. */
bool gguf_read_rope(struct model *model, struct error *err);
bool gguf_read_rope_tables(struct model *model, struct error *err);

#endif
