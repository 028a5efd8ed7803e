/* A PEFT adapter as a GGUF adapter: NAME.lora_a and NAME.lora_b for each matrix, scaled by alpha over their rank. */
#include "converters/adapter/adapter.h"

#include <stdio.h>
#include <stdlib.h>

struct conversion {
    struct adapter adapter;
    struct model *model;
    const struct model *base;
};

static struct view *add_factor(struct model *model, struct tensor weight, const char *ending, const struct view *like)
{
    size_t length = strlen(weight.name);
    snprintf(weight.name + length, sizeof weight.name - length, "%s", ending);
    weight.shape = shape_of(weight.shape.rank, like->columns, like->rows, weight.shape.dims[2]);
    return model_add_tensor(model, weight, (int)weight.shape.dims[2])->views;
}

/* A stack needs a pair of one rank for every matrix, so one without an update gets zeros. */
static bool add_pair(struct conversion *conversion, struct tensor weight, const struct update *updates,
                     const struct low_rank *some, struct error *err)
{
    struct model *model = conversion->model;
    bool embeds = weight.role == T_EMBEDDING;
    struct view right = embeds ? view_transpose(&model->arena, some->right) : some->right;
    struct view *rights = add_factor(model, weight, embeds ? ".lora_b" : ".lora_a", &right);
    struct view *lefts = add_factor(model, weight, embeds ? ".lora_a" : ".lora_b", &some->left);
    int64_t rank = some->right.rows;
    float implied = conversion->adapter.alpha != 0 ? (float)(conversion->adapter.alpha / (double)rank) : 1;
    for (int i = 0; i < weight.shape.dims[2]; i++) {
        const struct low_rank *own = updates[i].exists ? &updates[i].reshaped : some;
        float scale = updates[i].exists ? own->scale / implied : 0;
        if (own->right.rows != rank)
            return fail(err, "%s: the experts of %s differ in rank, which GGUF cannot hold", model->path, weight.name);
        rights[i] = embeds ? right : own->right;
        lefts[i] = scale == 1 ? own->left : view_change(&model->arena, own->left, (struct change){.scale = scale});
    }
    return true;
}

static bool convert_spec(void *context, const struct tensor_spec *spec, int layer, struct error *err)
{
    struct conversion *conversion = context;
    struct tensor weight = tensor_describe(spec->role, layer, false, &conversion->base->hp);
    struct update *updates = alloc_zeroed((size_t)weight.shape.dims[2], sizeof *updates);
    bool ok =
        adapter_find(&conversion->adapter, conversion->base, &conversion->model->arena, spec, layer, updates, err);
    int first = 0;
    while (first < weight.shape.dims[2] && !updates[first].exists)
        first++;
    ok = ok && (first == weight.shape.dims[2] || add_pair(conversion, weight, updates, &updates[first].reshaped, err));
    free(updates);
    return ok;
}

bool adapter_open_as_model(struct model *model, const char *folder, const struct model *base, struct error *err)
{
    struct conversion conversion = {.model = model, .base = base};
    model->path = alloc_printf("%s", folder);
    model->arch = base->arch;
    model->hp = base->hp;
    bool ok = adapter_open(&conversion.adapter, folder, &model->files, err) &&
              arch_each_tensor(base->arch, &base->hp, convert_spec, &conversion, err) &&
              adapter_check_used(&conversion.adapter, base, err);
    model_sort(model);
    meta_set_string(&model->meta, "general.architecture", span_of(base->arch->name));
    meta_set_string(&model->meta, "general.type", span_of("adapter"));
    meta_set_string(&model->meta, "adapter.type", span_of("lora"));
    meta_set(&model->meta, "adapter.lora.alpha", META_F32, &(float){(float)conversion.adapter.alpha});
    adapter_close(&conversion.adapter);
    return ok;
}
