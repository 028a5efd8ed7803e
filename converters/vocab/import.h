/* A checkpoint's tokenizer files to GGUF's `tokenizer.*` keys. */
#ifndef INGOT_CONVERTERS_VOCAB_IMPORT_H
#define INGOT_CONVERTERS_VOCAB_IMPORT_H

#include "common/json.h"
#include "converters/reader.h"

/* Adds the keys to `model->meta`. `generation` may be NULL. */
bool vocab_import(struct model *model, const json_t *config, const json_t *generation,
                  const struct read_options *options, struct error *err);

#endif
