/* The safetensors container: a u64 header size, a JSON header, then the data. */
#ifndef INGOT_FORMATS_SAFETENSORS_H
#define INGOT_FORMATS_SAFETENSORS_H

#include "formats/store.h"

/* Validates the whole header and adds the file's tensors to `store`. */
bool safetensors_read(const struct file *file, struct store *store, struct error *err);

/* A header being built. Tensors lie end to end, in the order they are added. */
struct safetensors_header {
    json_t *entries;
    int64_t data_bytes;
};

void safetensors_describe(struct safetensors_header *header, const char *key, const char *value);
void safetensors_add(struct safetensors_header *header, const char *name, const char *dtype, struct shape shape,
                     int64_t bytes);

/* Fills the empty `bytes` with all that comes before the data, and releases the entries. */
void safetensors_finish(struct safetensors_header *header, struct text *bytes);

#endif
