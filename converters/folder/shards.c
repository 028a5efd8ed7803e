#include "converters/folder/shards.h"

#include "common/memory.h"

#include <stdlib.h>
#include <unistd.h>

void shards_open(struct shard_set *set, const char *folder, bool indexed)
{
    set->folder = alloc_printf("%s", folder);
    set->output.stem = path_join(folder, "ingot");
    set->index = indexed ? json_object() : NULL;
}

static void add_file(struct shard_set *set, const char *name, struct text *start, int64_t more_bytes)
{
    char *path = path_join(set->folder, name);
    output_add(&set->output, path, *start, (int64_t)start->size + more_bytes);
    *start = (struct text){0};
    free(path);
}

void shards_add_file(struct shard_set *set, const char *name, struct text *contents)
{
    add_file(set, name, contents, 0);
}

static void close_shard(struct shard_set *set)
{
    struct shard *shard = &set->shards[set->shard_count - 1];
    shard->data_bytes = set->header.data_bytes;
    safetensors_finish(&set->header, &shard->header);
    set->header = (struct safetensors_header){0};
}

void shards_next(struct shard_set *set)
{
    if (set->shard_count)
        close_shard(set);
    APPEND(set->shards, set->shard_count, (struct shard){0});
}

struct slot shards_add(struct shard_set *set, const char *name, const char *dtype, struct shape shape, int64_t bytes)
{
    struct slot slot = {set->shard_count - 1, set->header.data_bytes};
    safetensors_add(&set->header, name, dtype, shape, bytes);
    if (set->index)
        json_object_set_new(set->index, name, json_integer(slot.shard));
    return slot;
}

static void add_index(struct shard_set *set, const json_t *names)
{
    json_int_t total = 0;
    const char *tensor;
    json_t *shard;
    for (int i = 0; i < set->shard_count; i++)
        total += set->shards[i].data_bytes;
    json_object_foreach (set->index, tensor, shard)
        json_object_iter_set(set->index, json_object_key_to_iter(tensor),
                             json_array_get(names, (size_t)json_integer_value(shard)));
    struct text text =
        json_document(json_pack("{s{sI} so}", "metadata", "total_size", total, "weight_map", set->index));
    set->index = NULL;
    shards_add_file(set, "model.safetensors.index.json", &text);
}

void shards_finish(struct shard_set *set, const char *stem)
{
    json_t *names = json_array();
    close_shard(set);
    for (int i = 0; i < set->shard_count; i++)
        json_array_append_new(names, json_sprintf("%s-%05d-of-%05d.safetensors", stem, i + 1, set->shard_count));
    if (set->index)
        add_index(set, names);
    set->first_shard = set->output.count;
    for (int i = 0; i < set->shard_count; i++)
        add_file(set, json_string_value(json_array_get(names, (size_t)i)), &set->shards[i].header,
                 set->shards[i].data_bytes);
    json_decref(names);
}

static bool check_no_strangers(const struct shard_set *set, const char *loader, struct error *err)
{
    struct name_list names = folder_list(set->folder, ".safetensors");
    bool ok = true;
    for (int i = 0; ok && i < names.count; i++) {
        char *path = path_join(set->folder, names.names[i]);
        bool ours = false;
        for (int f = 0; f < set->output.count; f++)
            ours |= strcmp(path, set->output.files[f].path) == 0;
        ok = ours ||
             fail(err, "%s: %s would load this too; choose a folder without other safetensors files", path, loader);
        free(path);
    }
    name_list_free(&names);
    return ok;
}

bool shards_make_folder(struct shard_set *set, const char *loader, struct error *err)
{
    return output_make_folder(set->folder, &set->made_folder, err) && check_no_strangers(set, loader, err);
}

bool shards_put(struct shard_set *set, struct slot slot, struct slab slab, const void *bytes, struct error *err)
{
    struct output_file *file = shards_file(set, slot);
    slab.offset += (int64_t)file->start.size + slot.offset;
    return output_write_slab(file, slab, bytes, err);
}

void shards_close(struct shard_set *set)
{
    for (int i = 0; i < set->shard_count; i++)
        text_free(&set->shards[i].header);
    output_close(&set->output);
    if (set->made_folder)
        rmdir(set->folder); /* succeeds only if a failure left it empty */
    json_decref(set->header.entries);
    json_decref(set->index);
    free(set->folder);
    free(set->shards);
    *set = (struct shard_set){0};
}
