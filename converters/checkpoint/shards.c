/* Finds and reads a checkpoint's safetensors files. */
#include "converters/checkpoint/checkpoint.h"

#include "common/memory.h"
#include "formats/safetensors.h"

#include <stdlib.h>

#define INDEX_NAME "model.safetensors.index.json"

static bool shards_from_index(json_t *weight_map, json_t *shards, struct error *err)
{
    const char *tensor;
    json_t *shard;
    if (!json_object_size(weight_map))
        return fail(err, "has no weight_map");
    json_object_foreach (weight_map, tensor, shard) {
        struct span name = json_span(shard);
        if (!name.size || span_starts(name, "/") || span_starts(name, "../") || strstr(name.data, "/../"))
            return fail(err, "%s: '%s' is not a file inside the folder", tensor, name.data);
        json_object_set(shards, name.data, json_true());
    }
    return true;
}

/* Without an index: model.safetensors if it is there, else its numbered shards, else every safetensors file. */
static bool shards_from_listing(const char *folder, json_t *shards, struct error *err)
{
    static const char *const prefixes[] = {"model.safetensors", "model-", ""};
    struct name_list files = folder_list(folder, ".safetensors");
    for (size_t p = 0; p < COUNT_OF(prefixes) && !json_object_size(shards); p++)
        for (int i = 0; i < files.count; i++)
            if (span_starts(span_of(files.names[i]), prefixes[p]))
                json_object_set_nocheck(shards, files.names[i], json_true());
    name_list_free(&files);
    return json_object_size(shards) ||
           fail(err, "%s: has no .safetensors files; PyTorch .bin files must be saved as safetensors first", folder);
}

/* A copy of a tensor that the index assigns to another shard is passed over. */
static bool read_shard(struct checkpoint *checkpoint, const char *name, const json_t *weight_map, struct error *err)
{
    char *path = path_join(checkpoint->folder, name);
    struct store own = {0};
    const struct file *file = file_set_open(&checkpoint->model->files, path, err);
    bool ok = file && safetensors_read(file, &own, err);
    for (int i = 0; ok && i < own.count; i++) {
        const struct stored_tensor *tensor = &own.tensors[i];
        const char *assigned = json_text(weight_map, tensor->name);
        if (!*assigned || strcmp(assigned, name) == 0)
            ok = store_add(&checkpoint->model->store, tensor->name, *tensor, err) ||
                 fail_in(err, "%s: %s", path, tensor->name);
    }
    store_add_metadata(&checkpoint->model->store, own.metadata);
    store_free(&own);
    free(path);
    return ok;
}

static bool read_shards(struct checkpoint *checkpoint, json_t *shards, const json_t *weight_map, struct error *err)
{
    const char *name;
    json_t *unused;
    int failures = 0;
    error_set(err, false, "%s", "");
    json_object_foreach (shards, name, unused) {
        struct error cause;
        if (!read_shard(checkpoint, name, weight_map, &cause))
            error_append(err, "%s%s", failures++ ? "\n  " : "", cause.text);
    }
    return !failures || fail_in(err, "%d of %zu shards cannot be used", failures, json_object_size(shards));
}

bool checkpoint_read_shards(struct checkpoint *checkpoint, struct error *err)
{
    json_t *index, *shards = json_object();
    bool ok = json_read_optional(checkpoint->folder, INDEX_NAME, &index, err);
    json_t *weight_map = json_object_get(index, "weight_map");
    if (ok && index)
        ok = shards_from_index(weight_map, shards, err) || fail_in(err, "%s: " INDEX_NAME, checkpoint->folder);
    else if (ok)
        ok = shards_from_listing(checkpoint->folder, shards, err);
    ok = ok && read_shards(checkpoint, shards, weight_map, err);
    json_decref(shards);
    json_decref(index);
    return ok;
}
