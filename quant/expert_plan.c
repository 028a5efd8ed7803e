#include "quant/expert_plan.h"

#include "common/half.h"
#include "quant/stream.h"

#include <stdlib.h>

#define MAX_BLOCK_ROWS 128

bool expert_plan_build(struct expert_plan *plan, const struct model *model, struct kt_format format,
                       const struct recipe *recipe, const struct importance *importance, const char *folder,
                       struct error *err)
{
    if (!kt_check(format, model, err))
        return false;
    plan->entries = alloc_zeroed((size_t)model->tensor_count, sizeof *plan->entries);
    for (int i = 0; i < model->tensor_count; i++) {
        const struct tensor *tensor = &model->tensors[i];
        if (role_traits[tensor->role].per_expert &&
            !(recipe_may_quantize(recipe, model, tensor, err) &&
              importance_find(importance, model, tensor, &plan->entries[i], &plan->coverage, err)))
            return false;
    }
    kt_writer_plan(&plan->writer, format, model, folder);
    return importance_check_coverage(importance, &plan->coverage, err);
}

/* One block of rows, in every part that they reach: all of them in `down`, and one otherwise. */
static bool run_block(struct kt_writer *writer, const struct unit *unit, int64_t row, struct workspace *workspace,
                      const float *importance, struct error *err)
{
    struct amx_shape part = kt_part_shape(writer->format, unit->tensor), block = part;
    block.rows = amx_unit(part.bits);
    int64_t columns = unit->view->columns, count = block.rows * block.columns, first = unit->first + row;
    int limit = amx_largest_code(part.bits);
    const float *weights =
        unit_decode(unit, &workspace->strip, row, block.rows, F16_MAX, kt_method(writer->format), err);
    if (!weights || !buffer_reserve(&workspace->work, solver_row_scratch(block.columns), err) ||
        !buffer_reserve(&workspace->result, 2 * count, err))
        return false;

    uint8_t *codes = workspace->result.data, *packed = codes + count;
    for (int64_t column = 0; column < columns; column += block.columns) {
        float scales[MAX_BLOCK_ROWS];
        struct row_problem problem = {
            weights + column, block.rows, block.columns, columns, importance ? importance + column : NULL, limit};
        solver_for(unit->isa)->encode_rows(&problem, workspace->work.data, codes, scales);
        for (int64_t i = 0; i < block.rows; i++)
            scales[i] /= (float)amx_step_factor(part.bits);
        amx_pack(block, codes, limit, packed);
        int index = (int)(first / part.rows + column / part.columns);
        if (!kt_writer_put(writer, unit->tensor, unit->index, index, first % part.rows, block.rows, packed, scales,
                           err))
            return false;
    }
    return true;
}

static bool run_unit(void *context, const struct unit *unit, struct workspace *workspace, struct error *err)
{
    struct expert_plan *plan = context;
    const struct model *model = plan->writer.model;
    struct column_weights importance;
    bool ok = importance_read(model, unit->tensor, &plan->entries[unit->tensor - model->tensors], unit->index,
                              &workspace->importance, &importance, err);
    for (int64_t row = 0; ok && row < unit->count; row += amx_unit(plan->writer.format.bits))
        ok = run_block(&plan->writer, unit, row, workspace, importance.values, err);
    return ok;
}

bool expert_plan_run(struct expert_plan *plan, enum isa isa, const struct reporter *reporter, struct error *err)
{
    struct kt_writer *writer = &plan->writer;
    struct stream_job job = {writer->model, true, amx_unit(writer->format.bits), isa, reporter, run_unit, plan};
    return kt_writer_start(writer, err) && stream_run(&job, err) && output_commit(&writer->output, err);
}

void expert_plan_free(struct expert_plan *plan)
{
    kt_writer_close(&plan->writer);
    free(plan->entries);
    *plan = (struct expert_plan){0};
}
