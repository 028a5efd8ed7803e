#include "tools/output_names.h"

#include "converters/reader.h"

#include <stdio.h>
#include <stdlib.h>

char *default_output(const struct model *model, const struct mix *mix)
{
    char *folder = model->is_checkpoint ? alloc_printf("%s", model->path) : path_parent(model->path);
    char *name = alloc_printf("ggml-model-%s.gguf", mix_name(mix).text), *path = path_join(folder, name);
    free(name);
    free(folder);
    return path;
}

/* As the file's name has it. */
static int count_shards(const struct model *model)
{
    const char *last = strrchr(model->path, '-');
    return last ? (int)MIN(MAX(strtol(last + 1, NULL, 10), 0), GGUF_MAX_SHARDS) : 0;
}

static char *gguf_stem(const struct model *model)
{
    const char *slash = strrchr(model->path, '/'), *endings = ".gguf|-BF16|-bf16|-F16|-f16|-F32|-f32|-Q8_0|-q8_0";
    char *first_shard = gguf_shard_path(span_of(""), 0, count_shards(model));
    struct span stem = span_of(slash ? slash + 1 : model->path);
    stem.size -= span_ends(stem, first_shard) ? strlen(first_shard) : 0;
    for (char ending[CHOICE_MAX]; choices_next(&endings, ending);)
        stem.size -= span_ends(stem, ending) ? strlen(ending) : 0;
    free(first_shard);
    return alloc_printf("%.*s", (int)stem.size, stem.data);
}

char *output_in_folder(const struct model *model, const struct mix *mix, const char *folder)
{
    char *stem = model->is_checkpoint ? checkpoint_folder_name(model->path) : gguf_stem(model);
    char *name = alloc_printf("%s-%s.gguf", stem, mix_name(mix).text), *path = path_join(folder, name);
    free(name);
    free(stem);
    return path;
}

char *default_folder(const struct model *model, struct folder_request request)
{
    char *path = realpath(model->path, NULL), pools[24] = "";
    struct span stem = span_of(path ? path : model->path);
    stem.size -= span_ends(stem, ".gguf") ? strlen(".gguf") : 0;
    if (request.type->format.layout == LAYOUT_AMX)
        snprintf(pools, sizeof pools, "-NUMA%d", request.pools ? request.pools : DEFAULT_POOLS);
    char *folder = alloc_printf("%.*s-%s%s", (int)stem.size, stem.data, request.type->format.name, pools);
    free(path);
    return folder;
}
