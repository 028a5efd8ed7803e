/* Streams a model into the GGUF that its plan laid out. */
#include "quant/plan.h"

#include "quant/encode.h"

static bool run_unit(void *context, const struct unit *unit, struct workspace *workspace, struct error *err)
{
    struct plan *plan = context;
    const struct view *view = unit->view;
    ptrdiff_t tensor = unit->tensor - plan->model->tensors;
    const struct placement *place = &plan->placements[tensor];
    struct encoding encoding = {route_to_type(view, place->type), .exact = plan->rules.exact, .log = &plan->routes};
    if (encoding.route.action == ACTION_QUANTIZE &&
        !importance_read(plan->model, unit->tensor, &plan->entries[tensor], unit->index, &workspace->importance,
                         &encoding.importance, err))
        return false;
    int64_t offset = place->offset + type_bytes(place->type, (unit->index * view->rows + unit->first) * view->columns);
    const void *bytes = encode_as_type(unit, workspace, place->type, &encoding, err);
    return bytes && output_write(&plan->writer.output.files[place->shard], offset, bytes,
                                 type_bytes(place->type, unit->count * view->columns), err);
}

bool plan_run(struct plan *plan, enum isa isa, const struct reporter *reporter, struct error *err)
{
    struct stream_job job = {
        plan->model, .row_multiple = SOLVER_ROWS, .isa = isa, .reporter = reporter, .run = run_unit, .context = plan};
    return gguf_writer_start(&plan->writer, &plan->model->files, err) && stream_run(&job, err) &&
           output_commit(&plan->writer.output, err);
}
