/* Lays the chosen scales over a model's views. */
#include "quant/folds/folds.h"

#include "formats/model/derive.h"
#include "formats/model/reshape.h"

static void scale(struct model *model, struct view *view, struct scaling scaling)
{
    *view = view_scale(&model->arena, *view, scaling);
}

static float *ones(struct model *model, int64_t count)
{
    float *values = arena_keep(&model->arena, alloc_zeroed((size_t)count, sizeof *values));
    for (int64_t i = 0; i < count; i++)
        values[i] = 1;
    return values;
}

/* A checkpoint's module that serves several roles is scaled once, under the first. */
static void scale_readers(struct model *model, const struct fold *fold)
{
    float *factors = ones(model, fold->columns);
    for (int64_t i = 0; i < fold->columns; i++)
        factors[i] = fold->scales[fold_channel(fold, i)];
    for (int i = 0; i < fold->reader_count; i++) {
        const struct tensor *reader = fold->readers[i];
        struct view_run views = fold_views(fold, reader);
        for (int view = views.first; view < views.first + views.count; view++)
            scale(model, &reader->views[view], (struct scaling){.columns = factors});
        struct linear *linear = model_linear(model, reader);
        if (linear && linear->role == reader->role)
            scale(model, &linear->view, (struct scaling){.columns = factors});
    }
}

/* Each of the source's views is a run of its module's rows. Reshaping a column of their factors finds the run. */
static void scale_module_rows(struct model *model, const struct tensor *source, struct linear *linear,
                              const float *factors)
{
    const struct tensor_spec *spec = arch_spec(model->arch, source->role);
    struct reshape reshape = {&model->arena, model->arch, &model->hp, spec, .fused = !spec->name};
    float *stored = ones(model, linear->view.rows);
    struct view column = {.type = TYPE_F32, .rows = linear->view.rows, .columns = 1, .memory = stored};
    for (int view = 0; view < source->view_count; view++) {
        struct view run = reshape_rows(&reshape, column, view);
        assert(!run.derive);
        memcpy((char *)stored + run.offset, factors + view * run.rows, (size_t)run.rows * sizeof *factors);
    }
    scale(model, &linear->view, (struct scaling){.rows = stored});
}

static void scale_source(struct model *model, const struct fold *fold)
{
    const struct tensor *source = fold->source;
    float *factors = ones(model, fold->first_row + fold->channels);
    for (int64_t i = 0; i < fold->channels; i++)
        factors[fold->first_row + i] = 1 / fold->scales[i];
    if (fold->bias)
        scale(model, fold->bias->views, (struct scaling){.columns = factors});
    if (fold_is_in_norm(fold)) {
        scale(model, source->views, (struct scaling){.columns = factors});
        return;
    }
    struct view_run views = fold_views(fold, source);
    for (int i = 0; i < views.count; i++)
        scale(model, &source->views[views.first + i], (struct scaling){.rows = factors + i * source->views->rows});
    struct linear *linear = model_linear(model, source);
    if (linear)
        scale_module_rows(model, source, linear, factors);
}

int folding_apply(struct folding *folding)
{
    int applied = 0;
    for (int i = 0; i < folding->count; i++)
        if (folding->folds[i].scales) {
            scale_readers(folding->model, &folding->folds[i]);
            scale_source(folding->model, &folding->folds[i]);
            applied++;
        }
    return applied;
}
