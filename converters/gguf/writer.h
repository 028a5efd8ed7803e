/* Lays a model out as one GGUF file or a split set. It places bytes; encoding them is the caller's job. */
#ifndef INGOT_CONVERTERS_GGUF_WRITER_H
#define INGOT_CONVERTERS_GGUF_WRITER_H

#include "common/output.h"
#include "formats/model/model.h"

/* All zero means one file. */
struct split_options {
    int64_t max_bytes; /* of a shard, header included; a larger tensor gets a shard to itself */
    int max_tensors;
    bool first_without_tensors;
    bool like_source; /* a shard for each file of a split GGUF source */
};

/* How and where one tensor is stored. */
struct placement {
    enum type type;
    int shard;
    int64_t offset;
};

/* Takes each tensor's type from `placements`, fills in its shard and offset, and gives the empty output its files with
 * their headers. Nothing is created yet. */
bool gguf_lay_out(struct output *output, const struct model *model, const char *path, const struct split_options *split,
                  struct placement *placements, struct error *err);

#endif
