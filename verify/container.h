/* Any file or folder that Ingot reads, as named tensors in files, whatever they mean. */
#ifndef INGOT_VERIFY_CONTAINER_H
#define INGOT_VERIFY_CONTAINER_H

#include "common/cpu.h"
#include "converters/reader.h"

enum container_kind { CONTAINER_GGUF, CONTAINER_SAFETENSORS, CONTAINER_OLD_IMATRIX };

struct container {
    const char *path;
    enum container_kind kind;
    struct file_set files; /* those that hold tensors */
    struct meta meta;
    struct store store;
};

/* A GGUF with its other shards, a safetensors file, a folder of those, or a `.dat` importance matrix. */
bool container_open(struct container *container, const char *path, struct error *err);
void container_close(struct container *container);

/* Checks all that can be known of it without a reference. A model must open, and so must its tokenizer; every value
 * must be finite. `*what` says what it was checked as. */
bool container_validate(const char *path, const struct read_options *options, const char *experts, enum isa isa,
                        const char **what, struct error *err);

#endif
