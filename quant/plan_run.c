/* Streams a model into the GGUF that its plan laid out. */
#include "quant/plan.h"

#include "common/half.h"
#include "formats/layout/codec.h"
#include "quant/stream.h"

#include <float.h>

/* A block type's scales are F16, so it has F16's range. */
static float largest_weight(enum type from, enum type to)
{
    if (from == to || to == TYPE_F32)
        return FLT_MAX;
    return to == TYPE_BF16 ? bf16_widen(0x7F7F) : F16_MAX;
}

/* Rows that already have the type are only checked. */
static bool encode(const struct unit *unit, struct workspace *workspace, enum type type,
                   struct column_weights importance, struct error *err)
{
    int64_t columns = unit->view->columns;
    bool copy = unit->view->type == type;
    if (!buffer_reserve(&workspace->result, copy ? 0 : type_bytes(type, unit->count * columns), err))
        return false;
    for (int64_t row = 0; row < unit->count && type_is_decodable(type); row += SOLVER_ROWS) {
        int64_t rows = MIN(SOLVER_ROWS, unit->count - row);
        const float *strip = unit_decode(unit, &workspace->strip, row, rows, largest_weight(unit->view->type, type),
                                         type_name(type), err);
        if (!strip)
            return false;
        if (copy)
            continue;
        uint8_t *out = (uint8_t *)workspace->result.data + type_bytes(type, row * columns);
        if (type_is_float(type))
            codec_for(unit->isa)->narrow(type, strip, rows * columns, out);
        else
            solver_for(unit->isa)->encode(type, strip, rows, columns, importance, out);
    }
    return true;
}

static bool run_unit(void *context, const struct unit *unit, struct workspace *workspace, struct error *err)
{
    struct plan *plan = context;
    const struct view *view = unit->view;
    ptrdiff_t tensor = unit->tensor - plan->model->tensors;
    const struct placement *place = &plan->placements[tensor];
    bool copy = place->type == view->type;

    struct column_weights importance = {0};
    if (type_is_quantized(place->type) && !copy &&
        !importance_read(plan->model, unit->tensor, &plan->entries[tensor], unit->index, &workspace->importance,
                         &importance, err))
        return false;
    int64_t offset = place->offset + type_bytes(place->type, (unit->index * view->rows + unit->first) * view->columns);
    return encode(unit, workspace, place->type, importance, err) &&
           output_write(&plan->writer.output.files[place->shard], offset, copy ? unit->stored : workspace->result.data,
                        type_bytes(place->type, unit->count * view->columns), err);
}

bool plan_run(struct plan *plan, enum isa isa, const struct reporter *reporter, struct error *err)
{
    struct stream_job job = {plan->model, false, SOLVER_ROWS, isa, reporter, run_unit, plan};
    return gguf_writer_start(&plan->writer, &plan->model->files, err) && stream_run(&job, err) &&
           output_commit(&plan->writer.output, err);
}
