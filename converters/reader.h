/* Opens a checkpoint folder or a GGUF as a model. Everything but the weights' values is validated here. */
#ifndef INGOT_CONVERTERS_READER_H
#define INGOT_CONVERTERS_READER_H

#include "common/reporter.h"
#include "converters/adapter/adapter.h"

enum read_depth {
    READ_MODEL,
    READ_CONTAINER,  /* a GGUF of any architecture, to list or copy; a checkpoint is still read whole */
    READ_VOCABULARY, /* no tensors */
    READ_SIZES,      /* of a checkpoint, only the config; a GGUF is read as a model */
};

struct read_options {
    enum read_depth depth;
    const char *tokenizer_pre; /* names a checkpoint's pre-tokenizer, whatever its structure; may be NULL */
    const struct reporter *reporter;
    const char *adapter; /* a LoRA adapter to merge, with READ_MODEL; may be NULL */
};

/* `model` starts zeroed, and is closed by the caller even on failure. */
bool model_open(struct model *model, const char *path, const struct read_options *options, struct error *err);

/* The two halves of model_open. */
bool checkpoint_open(struct model *model, const struct read_options *options, struct adapter *adapter,
                     struct error *err);
bool gguf_open(struct model *model, const struct read_options *options, struct error *err);

/* A checkpoint folder's name, or in a Hugging Face cache the repository's. The caller frees it. */
char *checkpoint_folder_name(const char *folder);

/* Fails if `output` is one of the small files that a checkpoint is read from. The shards are in `model->files`. */
bool checkpoint_check_output(const struct model *model, const char *output, struct error *err);

#endif
