#include "quant/plan.h"

#include "common/memory.h"

#include <stdlib.h>

#define QUANTIZATION_VERSION 2

static bool plan_tensor(struct plan *plan, int index, const struct recipe *recipe, const struct importance *importance,
                        struct error *err)
{
    const struct tensor *tensor = &plan->model->tensors[index];
    enum type from = tensor_type(tensor), to = type_for_row(plan->wanted[index], tensor->shape.dims[0]);
    plan->placements[index].type = to;
    return to == from || !type_is_quantized(to) ||
           (recipe_may_quantize(recipe, plan->model, tensor, err) &&
            importance_find(importance, plan->model, tensor, &plan->entries[index], &plan->coverage, err));
}

/* A copied checkpoint is labelled by its head. */
static void label(struct model *model, const struct plan *plan, const struct mix *mix)
{
    for (const struct mix *each = mixes; !mix && model->is_checkpoint && model->tensor_count && each->names; each++)
        if (each->base == plan->placements[model_head(model) - model->tensors].type)
            mix = each;
    if (!mix)
        return;
    meta_set_u32(&model->meta, "general.file_type", mix->file_type);
    meta_set_u32(&model->meta, "general.quantization_version", QUANTIZATION_VERSION);
}

static void record_imatrix(struct meta *meta, const struct imatrix *imatrix)
{
    /* The folder is left out: a published file should not show its maker's paths. */
    const char *slash = strrchr(imatrix->file->path, '/');
    meta_set_string(meta, "quantize.imatrix.file", span_of(slash ? slash + 1 : imatrix->file->path));
    if (imatrix->dataset)
        meta_set_string(meta, "quantize.imatrix.dataset", span_of(imatrix->dataset));
    meta_set_u32(meta, "quantize.imatrix.entries_count", imatrix->entry_count);
    if (imatrix->chunks)
        meta_set_u32(meta, "quantize.imatrix.chunks_count", imatrix->chunks);
}

bool plan_choose_types(struct plan *plan, struct model *model, const struct recipe *recipe,
                       const struct importance *importance, struct error *err)
{
    size_t count = (size_t)model->tensor_count;
    const struct file *imatrix = importance->imatrix.file;
    plan->model = model;
    plan->wanted = alloc_zeroed(count, sizeof *plan->wanted);
    plan->placements = alloc_zeroed(count, sizeof *plan->placements);
    plan->entries = alloc_zeroed(count, sizeof *plan->entries);

    if (!recipe_apply(recipe, model, imatrix != NULL, plan->wanted, err))
        return false;
    for (int i = 0; i < model->tensor_count; i++)
        if (!plan_tensor(plan, i, recipe, importance, err))
            return false;
    if (!importance_check_coverage(importance, &plan->coverage, err))
        return false;

    label(model, plan, recipe->mix);
    if (imatrix && plan->coverage.matrices_covered)
        record_imatrix(&model->meta, &importance->imatrix);
    return true;
}

bool plan_place(struct plan *plan, const char *path, const struct split_options *split, struct error *err)
{
    return gguf_writer_plan(&plan->writer, plan->model, path, split, plan->placements, err);
}

void plan_free(struct plan *plan)
{
    gguf_writer_close(&plan->writer);
    free(plan->wanted);
    free(plan->placements);
    free(plan->entries);
    *plan = (struct plan){0};
}
