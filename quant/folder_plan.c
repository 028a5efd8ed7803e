#include "quant/folder_plan.h"

#include "formats/model/derive.h"

#include <stdlib.h>

/* Each line of a layout that has lines is a write of its own, so units there are larger. */
#define LINED_UNIT_WEIGHTS (1 << 21)

struct packed_target folder_item_target(const struct folder *folder, const struct folder_item *item)
{
    const struct packed_format *format = &folder->format;
    const struct folder_type *type = folder->request.type;
    int zero = 1 << (format->bits - 1);
    int64_t group = MIN(format->group, item->view->columns / item->column_parts);
    return (struct packed_target){
        format,
        {type->avoids_lowest - zero, zero - 1, zero, group, format->scale_type, type->signed_scales,
         !type->experts_only},
        item->column_parts,
    };
}

struct route folder_item_route(const struct folder *folder, const struct folder_item *item)
{
    if (item->type != TYPE_NONE)
        return route_to_type(item->view, item->type);
    struct packed_target target = folder_item_target(folder, item);
    return route_to_packed(item->view, target.format, &target.grid);
}

bool folder_plan_routes(struct folder_plan *plan, const struct importance *importance, struct error *err)
{
    const struct folder *folder = &plan->folder;
    const struct model *model = folder->model;
    plan->entries = alloc_zeroed((size_t)model->tensor_count, sizeof *plan->entries);
    for (const struct folder_item *item = folder->items; item < folder->items + folder->item_count; item++) {
        bool packed = item->type == TYPE_NONE;
        if (!route_accept(&plan->routes, plan->rules, model, item->name ? item->name : item->tensor->name, item->view,
                          packed ? folder->format.name : type_name(item->type), folder_item_route(folder, item), err))
            return false;
        if (packed && item->expert == 0 && packed_is_integer(&folder->format) &&
            !importance_find(importance, model, item->tensor, &plan->entries[item->tensor - model->tensors],
                             &plan->coverage, err))
            return false;
    }
    return importance_check_coverage(importance, &plan->coverage, err);
}

/* `count` rows from row `row` of the unit's part `column_part`, which lie in one part of the item. */
static bool put_rows(struct folder *folder, const struct folder_item *item, const struct unit *unit,
                     struct code_rows rows, int column_part, int64_t row, int64_t count, struct buffer *packed,
                     struct error *err)
{
    struct packed_shape shape = {&folder->format, count, item->view->columns / item->column_parts};
    int64_t code_bytes = packed_bytes(shape, PACKED_CODES), groups = packed_groups(shape);
    int64_t first = unit->first + row, part_rows = item->view->rows / item->row_parts;
    if (!buffer_reserve(packed, code_bytes + packed_bytes(shape, PACKED_SCALES), err))
        return false;
    uint8_t *codes = packed->data, *scales = codes + code_bytes;
    packed_put_codes(shape, rows.codes + column_part * rows.part_codes + row * shape.columns, codes);
    for (int64_t i = 0; i < divide_up(count, folder->format.block_rows); i++)
        packed_put_scales(shape, rows.scales + column_part * rows.part_scales + (row + i) * groups, i, scales);
    return folder_put_packed(folder, item, column_part + (int)(first / part_rows), first % part_rows, count, codes,
                             scales, err);
}

/* Importance follows GGUF's columns, and a checkpoint has its own. */
static bool read_importance(const struct folder_plan *plan, const struct folder_item *item, struct workspace *workspace,
                            struct column_weights *weights, struct error *err)
{
    const struct model *model = plan->folder.model;
    if (!importance_read(model, item->tensor, &plan->entries[item->tensor - model->tensors], item->expert,
                         &workspace->importance, weights, err) ||
        !buffer_reserve(&workspace->result, type_bytes(TYPE_F32, item->view->columns), err))
        return false;
    float *stored = workspace->result.data;
    for (int64_t i = 0; weights->values && i < item->view->columns; i++)
        stored[view_stored_column(item->tensor->views, i)] = weights->values[i];
    weights->values = weights->values ? stored : NULL;
    return true;
}

static bool run_packed(struct folder_plan *plan, const struct folder_item *item, const struct unit *unit,
                       struct workspace *workspace, struct encoding *encoding, struct error *err)
{
    struct folder *folder = &plan->folder;
    struct packed_target target = folder_item_target(folder, item);
    struct code_rows rows;
    bool ok =
        (!packed_is_integer(&folder->format) || read_importance(plan, item, workspace, &encoding->importance, err)) &&
        encode_as_codes(unit, workspace, &target, encoding, &rows, err);
    int64_t part_rows = item->view->rows / item->row_parts;
    for (int part = 0; ok && part < item->column_parts; part++)
        for (int64_t row = 0, count; ok && row < unit->count; row += count) {
            count = MIN(unit->count - row, part_rows - (unit->first + row) % part_rows);
            ok = put_rows(folder, item, unit, rows, part, row, count, &workspace->result, err);
        }
    return ok;
}

static bool run_unit(void *context, const struct unit *unit, struct workspace *workspace, struct error *err)
{
    struct folder_plan *plan = context;
    const struct folder_item *item = &plan->folder.items[unit->piece];
    struct encoding encoding = {folder_item_route(&plan->folder, item), .exact = plan->rules.exact,
                                .log = &plan->routes};
    if (unit->view != item->view) /* calibration has solved it */
        encoding.route = (struct route){ACTION_REPACK};
    if (item->type == TYPE_NONE)
        return run_packed(plan, item, unit, workspace, &encoding, err);
    int64_t row_bytes = type_bytes(item->type, unit->view->columns);
    const void *bytes = encode_as_type(unit, workspace, item->type, &encoding, err);
    return bytes && shards_put(&plan->folder.shards, item->slots[0],
                               slab_of(unit->first * row_bytes, unit->count * row_bytes), bytes, err);
}

/* AMX kernels round their inputs to 8 bits, and the others take 16. */
static struct target calibration_target(const struct folder *folder, const struct folder_item *item)
{
    if (item->type != TYPE_NONE || folder_item_route(folder, item).action != ACTION_QUANTIZE)
        return (struct target){TYPE_NONE};
    return (struct target){folder->format.layout == LAYOUT_AMX ? TYPE_ROW_I8 : TYPE_GROUP_I8,
                           folder_item_target(folder, item).grid};
}

bool folder_plan_run(struct folder_plan *plan, struct calibration *calibration, struct output_job *output, enum isa isa,
                     struct error *err)
{
    struct folder *folder = &plan->folder;
    if (!folder_start(folder, output, err))
        return false;
    if (output->complete)
        return true;

    bool *skipped = alloc_zeroed((size_t)folder->item_count, sizeof *skipped);
    enum packed_layout layout = folder->format.layout;
    struct piece *pieces = alloc_zeroed((size_t)folder->item_count, sizeof *pieces);
    struct target *targets = alloc_zeroed((size_t)folder->item_count, sizeof *targets);
    for (int64_t i = 0; i < folder->item_count; i++) {
        const struct folder_item *item = &folder->items[i];
        pieces[i] = (struct piece){item->view, item->tensor, item->expert, item->name};
        targets[i] = calibration_target(folder, item);
        skipped[i] = shards_file(&folder->shards, item->slots[0])->foreign;
    }
    struct stream_job job = {
        .model = folder->model,
        .pieces = pieces,
        .piece_count = folder->item_count,
        .skipped = skipped,
        .row_multiple = MAX(MAX(packed_row_multiple(&folder->format), (int)folder->format.block_rows), SOLVER_ROWS),
        .unit_weights = layout == LAYOUT_GPTQ || layout == LAYOUT_MARLIN ? LINED_UNIT_WEIGHTS : 0,
        .isa = isa,
        .reporter = output->reporter,
        .run = run_unit,
        .context = plan,
        .output = output,
    };
    bool ok = calibration ? calibrate_run(calibration, &(struct calibrated_output){&job, targets}, 1, err)
                          : stream_run(&job, err);
    free(skipped);
    free(targets);
    free(pieces);
    return ok;
}

void folder_plan_free(struct folder_plan *plan)
{
    folder_close(&plan->folder);
    route_log_free(&plan->routes);
    free(plan->entries);
    *plan = (struct folder_plan){0};
}
