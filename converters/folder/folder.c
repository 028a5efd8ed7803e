#include "converters/folder/folder.h"

#include "formats/model/treatment.h"

#include <stdio.h>
#include <stdlib.h>
#include <strings.h>

#define DEFAULT_SHARD_BYTES 5000000000
#define MARLIN_GROUPS "32|64|128|-1"

/* clang-format off */
const struct folder_type folder_types[] = {
    /*                                        bits  group      rows scales                                           experts, no lowest code, signed */
    {{"AMXINT4",   LAYOUT_AMX,    CODES_INTEGER, 4, WHOLE_ROW, 1,   TYPE_F32},  ".weight",        ".scale",            true,  true},
    {{"AMXINT8",   LAYOUT_AMX,    CODES_INTEGER, 8, WHOLE_ROW, 1,   TYPE_F32},  ".weight",        ".scale",            true,  true},
    {{"GPTQ_INT4", LAYOUT_GPTQ,   CODES_INTEGER, 4, 128,       1,   TYPE_F16},  ".qweight",       ".scales",           true,  false, true,  "32|64|128"},
    {{"RAWINT4",   LAYOUT_ROWS,   CODES_INTEGER, 4, 32,        1,   TYPE_BF16}, ".weight_packed", ".weight_scale",     true,  true,  false, "32"},
    {{"W4A16",     LAYOUT_ROWS,   CODES_INTEGER, 4, 128,       1,   TYPE_NONE}, ".weight_packed", ".weight_scale",     false, false, false, MARLIN_GROUPS},
    {{"W8A16",     LAYOUT_ROWS,   CODES_INTEGER, 8, 128,       1,   TYPE_NONE}, ".weight_packed", ".weight_scale",     false, false, false, MARLIN_GROUPS},
    {{"FP8",       LAYOUT_ROWS,   CODES_E4M3,    8, 128,       128, TYPE_F32},  ".weight",        ".weight_scale_inv", false},
    {{"MARLIN",    LAYOUT_MARLIN, CODES_INTEGER, 4, 128,       1,   TYPE_NONE}, ".B",             ".s",                false, false, false, MARLIN_GROUPS},
    {{0}},
};
/* clang-format on */

const struct folder_type *folder_type_find(const char *name)
{
    for (const struct folder_type *type = folder_types; type->format.name; type++)
        if (strcasecmp(name, type->format.name) == 0)
            return type;
    return NULL;
}

/* A source in smaller groups keeps them, since larger ones could not hold its codes. */
static int64_t default_group(const struct folder *folder, const struct reporter *reporter)
{
    const struct model *model = folder->model;
    const struct folder_type *type = folder->request.type;
    for (int i = 0; type->groups && i < model->tensor_count; i++) {
        struct levels levels;
        char size[24];
        if (!role_in_layer(model->tensors[i].role) || !view_levels(model->tensors[i].views, &levels) ||
            levels.high >= 1 << (folder->format.bits - 1) || levels.group >= type->format.group)
            continue;
        snprintf(size, sizeof size, "%" PRId64, levels.group);
        if (choices_have(type->groups, span_of(size))) {
            report_note(reporter, "the source has groups of %s, which are kept; --group-size changes that", size);
            return levels.group;
        }
    }
    return type->format.group;
}

bool folder_lay_out(struct folder *folder, const struct model *model, struct folder_request request, const char *path,
                    const struct reporter *reporter, struct error *err)
{
    request.pools = request.pools ? request.pools : DEFAULT_POOLS;
    request.tensor_parallel = MAX(request.tensor_parallel, 1);
    request.max_shard_bytes = request.max_shard_bytes ? request.max_shard_bytes : DEFAULT_SHARD_BYTES;
    request.experts_only |= request.type->experts_only;
    folder->request = request;
    folder->model = model;
    folder->format = request.type->format;
    folder->format.bits = request.bits ? request.bits : folder->format.bits;
    folder->format.group = request.group < 0 ? WHOLE_ROW
                           : request.group   ? request.group
                                             : default_group(folder, reporter);

    if (request.experts_only && !model->hp.experts)
        return fail(err, "%s: has no routed experts, and %s holds nothing else", model->path,
                    request.type->experts_only ? folder->format.name : "--experts-only");
    shards_open(&folder->shards, path, !request.type->experts_only);
    return (request.type->experts_only ? kt_lay_out(folder, err) : served_lay_out(folder, reporter, err)) ||
           fail_in(err, "%s", model->path);
}

void folder_next_shard(struct folder *folder)
{
    shards_next(&folder->shards);
    treatment_describe(&folder->shards.header, treatment_of(&folder->model->meta));
}

struct folder_item folder_packed_item(const struct view *view, const struct tensor *tensor, int expert)
{
    return (struct folder_item){view, tensor, expert, .type = TYPE_NONE, .row_parts = 1, .column_parts = 1};
}

static struct slot add_array(struct folder *folder, const char *module, struct packed_shape matrix,
                             enum packed_array array, int matrices)
{
    const struct packed_format *format = matrix.format;
    enum type type = array == PACKED_SCALES         ? format->scale_type
                     : format->codes == CODES_E4M3  ? TYPE_F8_E4M3
                     : format->layout == LAYOUT_AMX ? TYPE_I8
                                                    : TYPE_I32;
    struct slab slab = packed_slab(matrix, array, 0, matrix.rows);
    int64_t count = slab_bytes(slab) / type_bytes(type, 1);
    int64_t lines = format->layout != LAYOUT_ROWS ? slab.lines
                    : array == PACKED_SCALES      ? divide_up(matrix.rows, format->block_rows)
                                                  : matrix.rows;
    int rank = format->layout == LAYOUT_AMX ? 1 : matrices ? 3 : 2;
    char *name = alloc_printf("%s%s", module,
                              array == PACKED_CODES ? folder->request.type->codes : folder->request.type->scales);
    struct slot slot =
        shards_add(&folder->shards, name, type_name(type), shape_of(rank, count / lines, lines, MAX(matrices, 1)),
                   slab_bytes(slab) * MAX(matrices, 1));
    free(name);
    return slot;
}

void folder_add_arrays(struct folder *folder, const char *module, int64_t rows, int64_t columns, int matrices,
                       struct folder_item *item)
{
    struct packed_shape matrix = {&folder->format, rows, columns};
    item->stored_rows = rows;
    item->slots[PACKED_CODES] = add_array(folder, module, matrix, PACKED_CODES, matrices);
    item->slots[PACKED_SCALES] = add_array(folder, module, matrix, PACKED_SCALES, matrices);
    if (folder->format.layout == LAYOUT_ROWS && folder->format.codes == CODES_INTEGER) {
        char *name = alloc_printf("%s.weight_shape", module);
        item->shape_slot = shards_add(&folder->shards, name, "I64", shape_of(1, 2, 1, 1), sizeof(int64_t[2]));
        free(name);
    }
}

bool folder_start(struct folder *folder, struct output_job *job, struct error *err)
{
    const char *loader = folder->request.type->experts_only ? "kt-kernel" : "a server";
    output_job_add(job, &folder->shards.output);
    return shards_make_folder(&folder->shards, loader, err) && output_job_start(job, err);
}

bool folder_put_packed(struct folder *folder, const struct folder_item *item, int part, int64_t first, int64_t count,
                       const uint8_t *codes, const uint8_t *scales, struct error *err)
{
    struct packed_shape matrix = {&folder->format, item->stored_rows, item->view->columns / item->column_parts};
    const int64_t dims[] = {matrix.rows, matrix.columns};
    for (enum packed_array array = PACKED_CODES; array <= PACKED_SCALES; array++) {
        struct slab slab = packed_slab(matrix, array, item->first_row + first, count);
        slab.offset += part * item->part_bytes;
        if (!shards_put(&folder->shards, item->slots[array], slab, array == PACKED_CODES ? codes : scales, err))
            return false;
    }
    return first || !item->shape_slot.offset ||
           shards_put(&folder->shards, item->shape_slot, slab_of(0, sizeof dims), dims, err);
}

void folder_close(struct folder *folder)
{
    shards_close(&folder->shards);
    free(folder->items);
    arena_free(&folder->arena);
    *folder = (struct folder){0};
}
