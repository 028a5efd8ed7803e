/* Lays out an expert folder: a file for each layer that has experts. */
#include "converters/folder/folder.h"
#include "converters/kt/kt.h"

#include <stdlib.h>

/* What the model's width and a pool's share of an expert must be multiples of. */
static int64_t width_unit(const struct packed_format *format)
{
    if (format->layout == LAYOUT_AMX)
        return packed_row_multiple(format);
    return format->layout == LAYOUT_ROWS ? MAX(format->group, 64) : format->group;
}

char *kt_pool_counts(const struct folder *folder)
{
    const struct hparams *hp = &folder->model->hp;
    int64_t unit = width_unit(&folder->format),
            units = hp->embd % unit || hp->expert_ff % unit ? 0 : hp->expert_ff / unit;
    char *counts = alloc_printf("%s", units ? "1" : "");
    for (int pools = 2; pools <= units; pools++)
        if (units % pools == 0) {
            char *more = alloc_printf("%s, %d", counts, pools);
            free(counts);
            counts = more;
        }
    return counts;
}

static bool check_widths(const struct folder *folder, struct error *err)
{
    const struct hparams *hp = &folder->model->hp;
    const struct packed_format *format = &folder->format;
    int unit = (int)width_unit(format), pools = folder->request.pools;
    if (hp->embd % unit == 0 && hp->expert_ff % ((int64_t)unit * pools) == 0)
        return true;
    char *counts = kt_pool_counts(folder);
    if (*counts)
        error_set(err, false, "%s cannot cut experts of width %d for %d thread pools; --threadpool-count can be %s",
                  format->name, hp->expert_ff, pools, counts);
    else
        error_set(err, false, "%s needs widths that are multiples of %d, but the model's is %d and its experts' %d",
                  format->name, unit, hp->embd, hp->expert_ff);
    free(counts);
    const char *separator = "; --group-size can be";
    for (int group = 32; format->layout == LAYOUT_GPTQ && group <= 128; group *= 2)
        if (hp->embd % group == 0 && hp->expert_ff % ((int64_t)group * pools) == 0) {
            error_append(err, "%s %d", separator, group);
            separator = ",";
        }
    return false;
}

static void add_expert(struct folder *folder, const struct tensor *tensor, int expert)
{
    const struct view *view = &tensor->views[expert];
    struct folder_item item = folder_packed_item(view, tensor, expert), later;
    if (folder->format.layout != LAYOUT_AMX) {
        folder_add_arrays(folder, kt_expert_name(0, tensor->role, tensor->layer, expert).text, view->rows,
                          view->columns, 0, &item);
    } else {
        *(tensor->role == T_EXP_DOWN ? &item.column_parts : &item.row_parts) = folder->request.pools;
        for (int part = 0; part < folder->request.pools; part++)
            folder_add_arrays(folder, kt_part_name(tensor->role, tensor->layer, expert, part).text,
                              view->rows / item.row_parts, view->columns / item.column_parts, 0, part ? &later : &item);
        item.part_bytes = (folder->shards.header.data_bytes - item.slots[0].offset) / folder->request.pools;
    }
    APPEND(folder->items, folder->item_count, item);
}

static void describe_number(struct safetensors_header *header, const char *key, int64_t value)
{
    char *text = alloc_printf("%" PRId64, value);
    safetensors_describe(header, key, text);
    free(text);
}

bool kt_lay_out(struct folder *folder, struct error *err)
{
    const struct model *model = folder->model;
    struct safetensors_header *header = &folder->shards.header;
    if (!kt_check_model(model, err) || !check_widths(folder, err))
        return false;
    for (int layer = 0; layer < model->hp.layers; layer++) {
        if (!model_weight(model, T_EXP_UP, layer))
            continue;
        folder_next_shard(folder);
        safetensors_describe(header, "method", folder->format.name);
        if (folder->format.layout == LAYOUT_AMX)
            describe_number(header, "threadpool_count", folder->request.pools);
        else
            describe_number(header, "group_size", folder->format.group);
        safetensors_describe(header, "source", meta_string(&model->meta, "general.name"));
        for (enum role role = T_EXP_GATE; role <= T_EXP_DOWN; role++)
            for (int expert = 0; expert < model->hp.experts; expert++)
                add_expert(folder, model_weight(model, role, layer), expert);
    }
    shards_finish(&folder->shards, "experts");
    return true;
}
