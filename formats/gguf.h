/* The GGUF container, little-endian, versions 2 and 3:
 *
 *     "GGUF" | u32 version | u64 tensors | u64 keys | keys | tensor records | padding | tensor data
 *     key:    string name | u32 type | value, or for an array: u32 item type | u64 count | items
 *     record: string name | u32 rank | u64 dims[rank] | u32 type | u64 offset into the data
 *
 * The data, and every tensor in it, starts at a multiple of `general.alignment`. */
#ifndef INGOT_FORMATS_GGUF_H
#define INGOT_FORMATS_GGUF_H

#include "formats/meta.h"
#include "formats/store.h"

#define GGUF_ALIGNMENT 32 /* the default, and what we write */
#define GGUF_MAX_NAME 63
#define GGUF_MAX_SHARDS 65535

bool gguf_has_magic(const struct file *file);

/* Validates one file's whole header, fills the empty `meta` and adds the tensors to `store`. */
bool gguf_read(const struct file *file, struct meta *meta, struct store *store, struct error *err);

/* The same for a file that may be the first of a split set. The `split.*` and alignment keys are dropped. */
bool gguf_read_set(const char *path, struct file_set *files, struct meta *meta, struct store *store, struct error *err);

/* `PREFIX-00001-of-00003.gguf` for index 0 of 3. The caller frees it. */
char *gguf_shard_path(struct span prefix, int index, int count);

/* A header is built in three steps: the counts, each group of keys, then each tensor. */
void gguf_add_counts(struct text *header, int64_t tensors, int64_t keys);
void gguf_add_keys(struct text *header, const struct meta *meta);
void gguf_add_tensor(struct text *header, const char *name, const struct shape *shape, enum type type, int64_t offset);

#endif
