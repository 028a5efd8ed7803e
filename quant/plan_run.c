/* Streams a model into the GGUF that its plan laid out. */
#include "quant/plan.h"

#include "quant/encode.h"

#include <stdlib.h>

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

bool plan_run(struct plan *plan, struct calibration *calibration, enum isa isa, const struct reporter *reporter,
              struct error *err)
{
    struct stream_job job = {
        plan->model, .row_multiple = SOLVER_ROWS, .isa = isa, .reporter = reporter, .run = run_unit, .context = plan};
    struct piece *pieces = stream_list_views(plan->model, &job.piece_count);
    struct target *targets = alloc_zeroed((size_t)job.piece_count, sizeof *targets);
    job.pieces = pieces;
    for (int64_t i = 0; i < job.piece_count; i++) {
        enum type type = plan->placements[pieces[i].tensor - plan->model->tensors].type;
        targets[i].type = route_to_type(pieces[i].view, type).action == ACTION_QUANTIZE ? type : TYPE_NONE;
    }
    bool ok = gguf_writer_start(&plan->writer, &plan->model->files, err) &&
              (calibration ? calibrate_run(calibration, &job, targets, err) : stream_run(&job, err)) &&
              output_commit(&plan->writer.output, err);
    free(targets);
    free(pieces);
    return ok;
}
