#include "quant/plan.h"

#include "common/memory.h"

#include <stdlib.h>

#define QUANTIZATION_VERSION 2

/* No mix has it. */
#define FILE_TYPE_NVFP4 39

/* Factors that copied blocks leave out go into a tensor of their own. */
static void add_factors(struct plan *plan, struct model *model, int index)
{
    const struct tensor *weight = &model->tensors[index];
    if (weight->views->factor == 0 || plan->wanted[index] != tensor_type(weight))
        return;
    struct tensor_name name = tensor_companion(weight, "scale");
    for (int i = model->tensor_count - 1; model->tensors[i].role == T_UNKNOWN; i--)
        if (strcmp(model->tensors[i].name, name.text) == 0) /* from another plan */
            return;
    int count = weight->view_count;
    float *factors = arena_keep(&model->arena, alloc_zeroed((size_t)count, sizeof *factors));
    for (int i = 0; i < count; i++)
        factors[i] = weight->views[i].factor;
    struct tensor tensor = {.role = T_UNKNOWN, .layer = weight->layer, .shape = shape_of(1, count, 1, 1)};
    memcpy(tensor.name, name.text, GGUF_MAX_NAME);
    plan->wanted[model->tensor_count] = TYPE_F32;
    model_add_tensor(model, tensor, 1)->views[0] =
        (struct view){.memory = factors, .type = TYPE_F32, .rows = 1, .columns = count};
}

static bool plan_tensor(struct plan *plan, int index, struct error *err)
{
    const struct tensor *tensor = &plan->model->tensors[index];
    enum type to = plan->placements[index].type = type_for_row(plan->wanted[index], tensor->shape.dims[0]);
    bool quantized = false;
    for (const struct view *view = tensor->views; view < tensor->views + tensor->view_count; view++) {
        struct route route = route_to_type(view, to);
        if (!route_accept(&plan->routes, plan->rules, plan->model, tensor->name, view, type_name(to), route, err))
            return false;
        quantized |= route.action == ACTION_QUANTIZE;
    }
    return !quantized ||
           importance_find(plan->importance, plan->model, tensor, &plan->entries[index], &plan->coverage, err);
}

bool plan_retype(struct plan *plan, struct error *err)
{
    route_log_free(&plan->routes);
    plan->coverage = (struct coverage){0};
    for (int i = 0; i < plan->model->tensor_count; i++)
        if (!plan_tensor(plan, i, err))
            return false;
    return importance_check_coverage(plan->importance, &plan->coverage, err);
}

/* The file type of the type that most weights have, or -1. */
static int main_file_type(const struct plan *plan)
{
    int64_t weights[TYPE_COUNT] = {0};
    enum type most = TYPE_F32;
    for (int i = 0; i < plan->model->tensor_count; i++) {
        enum type type = plan->placements[i].type;
        weights[type] += shape_size(&plan->model->tensors[i].shape);
        most = weights[type] > weights[most] ? type : most;
    }
    for (const struct mix *mix = mixes; mix->names; mix++)
        if (mix->base == most)
            return mix->file_type;
    return most == TYPE_NVFP4 ? FILE_TYPE_NVFP4 : -1;
}

/* A copied GGUF keeps its label. */
static void label(struct model *model, const struct plan *plan, const struct recipe *recipe)
{
    bool kept = model->is_checkpoint && (!recipe->mix || (recipe->packed != PACKED_BY_MIX && plan->routes.count));
    int file_type = kept ? main_file_type(plan) : recipe->mix ? recipe->mix->file_type : -1;
    if (file_type < 0)
        return;
    meta_set_u32(&model->meta, "general.file_type", file_type);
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
    size_t count = 2 * (size_t)model->tensor_count; /* each may gain a tensor of factors */
    const struct file *imatrix = importance->imatrix.file;
    plan->model = model;
    plan->importance = importance;
    plan->rules = recipe->allowed;
    plan->wanted = alloc_zeroed(count, sizeof *plan->wanted);
    plan->placements = alloc_zeroed(count, sizeof *plan->placements);
    plan->entries = alloc_zeroed(count, sizeof *plan->entries);

    if (!recipe_apply(recipe, model, imatrix != NULL, plan->wanted, err))
        return false;
    for (int i = 0; i < model->tensor_count; i++)
        add_factors(plan, model, i);
    if (!plan_retype(plan, err))
        return false;

    label(model, plan, recipe);
    if (imatrix && plan->coverage.matrices_covered)
        record_imatrix(&model->meta, &importance->imatrix);
    return true;
}

bool plan_place(struct plan *plan, const char *path, const struct split_options *split, struct error *err)
{
    bool replace = plan->output.replace;
    output_close(&plan->output);
    plan->output.replace = replace;
    return gguf_lay_out(&plan->output, plan->model, path, split, plan->placements, err);
}

struct text plan_type_rules(const struct plan *plan)
{
    struct text rules = {0};
    for (int i = 0; i < plan->model->tensor_count; i++) {
        const struct tensor *tensor = &plan->model->tensors[i];
        if (!tensor_is_matrix(tensor) || !type_is_encodable(plan->placements[i].type))
            continue;
        text_add_string(&rules, "^");
        text_add_replacing(&rules, span_of(tensor->name), ".", "\\.");
        text_add_string(&rules, "$=");
        text_add_string(&rules, type_name(plan->placements[i].type));
        text_add_string(&rules, "\n");
    }
    return rules;
}

void plan_free(struct plan *plan)
{
    output_close(&plan->output);
    route_log_free(&plan->routes);
    free(plan->wanted);
    free(plan->placements);
    free(plan->entries);
    *plan = (struct plan){0};
}
