/* A folder of safetensors files and small files, written as one output. It only places bytes. */
#ifndef INGOT_CONVERTERS_FOLDER_SHARDS_H
#define INGOT_CONVERTERS_FOLDER_SHARDS_H

#include "common/output.h"
#include "formats/safetensors.h"

struct shard_set {
    char *folder;
    bool made_folder;
    struct output output;

    /* These serve while tensors are added. */
    struct safetensors_header header;
    struct shard {
        struct text header;
        int64_t data_bytes;
    } *shards;
    int shard_count; /* the last is the open one, whose entries are in `header` */
    json_t *index;   /* each tensor's shard number, if the set has an index */
    int first_shard; /* in the output */
};

/* Where a tensor starts in its shard's data. */
struct slot {
    int shard;
    int64_t offset;
};

void shards_open(struct shard_set *set, const char *folder, bool indexed);

/* Takes over the contents. The first small file is published last. Add them before shards_finish. */
void shards_add_file(struct shard_set *set, const char *name, struct text *contents);

void shards_next(struct shard_set *set);
struct slot shards_add(struct shard_set *set, const char *name, const char *dtype, struct shape shape, int64_t bytes);

/* Names the shards STEM-00001-of-0000N.safetensors and sizes them. Nothing is created yet. */
void shards_finish(struct shard_set *set, const char *stem);

/* Creates the folder. One with other safetensors files is refused, as `loader` would load those too. */
bool shards_make_folder(struct shard_set *set, const char *loader, struct error *err);

static inline struct output_file *shards_file(const struct shard_set *set, struct slot slot)
{
    return &set->output.files[set->first_shard + slot.shard];
}

/* The slab's offset is from the slot. */
bool shards_put(struct shard_set *set, struct slot slot, struct slab slab, const void *bytes, struct error *err);

void shards_close(struct shard_set *set);

#endif
