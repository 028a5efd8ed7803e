/* The safetensors container: a u64 header size, a JSON header, then the data. */
#ifndef INGOT_FORMATS_SAFETENSORS_H
#define INGOT_FORMATS_SAFETENSORS_H

#include "formats/store.h"

/* Validates the whole header and adds the file's tensors to `store`. */
bool safetensors_read(const struct file *file, struct store *store, struct error *err);

#endif
