#include "converters/gguf/writer.h"

#include "common/memory.h"

#include <stdlib.h>

static int64_t padded_bytes(const struct tensor *tensor, enum type type)
{
    return round_up(type_bytes(type, shape_size(&tensor->shape)), GGUF_ALIGNMENT);
}

/* The header up to the tensor records. A `count` of 1 is a file that is not split. */
static void start_header(struct text *header, const struct model *model, int shard, int count, int tensors)
{
    struct meta split = {0};
    if (count > 1) {
        meta_set(&split, "split.no", META_U16, &(uint16_t){(uint16_t)shard});
        meta_set(&split, "split.count", META_U16, &(uint16_t){(uint16_t)count});
        meta_set(&split, "split.tensors.count", META_I32, &model->tensor_count);
    }
    gguf_add_counts(header, tensors, split.count + (shard ? 0 : model->meta.count));
    if (shard == 0)
        gguf_add_keys(header, &model->meta);
    gguf_add_keys(header, &split);
    meta_free(&split);
}

static int file_index(const struct model *model, const struct tensor *tensor)
{
    int index = 0;
    while (index + 1 < model->files.count && model->files.files[index] != tensor->views[0].file)
        index++;
    return index;
}

static int assign_like_source(const struct model *model, struct placement *placements)
{
    int count = 1;
    for (int i = 0; i < model->tensor_count; i++) {
        placements[i].shard = file_index(model, &model->tensors[i]);
        count = MAX(count, placements[i].shard + 1);
    }
    return count;
}

static int assign_by_limits(const struct model *model, const struct split_options *split, struct placement *placements)
{
    struct text header = {0};
    int shard = split->first_without_tensors && model->tensor_count, tensors = 0;
    int64_t data = 0;
    start_header(&header, model, shard, 2, 0);
    for (int i = 0; i < model->tensor_count;) {
        const struct tensor *tensor = &model->tensors[i];
        gguf_add_tensor(&header, tensor->name, &tensor->shape, placements[i].type, 0);
        data += padded_bytes(tensor, placements[i].type);
        bool full = (split->max_bytes && round_up((int64_t)header.size, GGUF_ALIGNMENT) + data > split->max_bytes) ||
                    (split->max_tensors && tensors == split->max_tensors);
        if (full && tensors) {
            header.size = 0;
            data = tensors = 0;
            start_header(&header, model, ++shard, 2, 0);
            continue;
        }
        placements[i++].shard = shard;
        tensors++;
    }
    text_free(&header);
    return shard + 1;
}

/* Returns the size of the shard's file. */
static int64_t lay_out_shard(struct text *header, const struct model *model, int shard, int count,
                             struct placement *placements)
{
    int tensors = 0;
    for (int i = 0; i < model->tensor_count; i++)
        tensors += placements[i].shard == shard;
    start_header(header, model, shard, count, tensors);

    int64_t data = 0;
    for (int i = 0; i < model->tensor_count; i++) {
        const struct tensor *tensor = &model->tensors[i];
        if (placements[i].shard != shard)
            continue;
        gguf_add_tensor(header, tensor->name, &tensor->shape, placements[i].type, data);
        placements[i].offset = data;
        data += padded_bytes(tensor, placements[i].type);
    }
    int64_t data_at = round_up((int64_t)header->size, GGUF_ALIGNMENT);
    for (int i = 0; i < model->tensor_count; i++)
        placements[i].offset += placements[i].shard == shard ? data_at : 0;
    return data_at + data;
}

bool gguf_lay_out(struct output *output, const struct model *model, const char *path, const struct split_options *split,
                  struct placement *placements, struct error *err)
{
    int count = split->like_source ? assign_like_source(model, placements) : assign_by_limits(model, split, placements);
    if (count > GGUF_MAX_SHARDS)
        return fail_usage(err, "the split would have %d shards; the limit is %d", count, GGUF_MAX_SHARDS);

    struct span prefix = span_of(path);
    prefix.size -= span_ends(prefix, ".gguf") ? strlen(".gguf") : 0;
    output->stem = alloc_printf("%s", path);
    for (int shard = 0; shard < count; shard++) {
        char *shard_path = count > 1 ? gguf_shard_path(prefix, shard, count) : alloc_printf("%s", path);
        struct text header = {0};
        int64_t size = lay_out_shard(&header, model, shard, count, placements);
        output_add(output, shard_path, header, size);
        free(shard_path);
    }
    return true;
}
