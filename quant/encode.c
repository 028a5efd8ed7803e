#include "quant/encode.h"

#include "common/half.h"
#include "quant/repack.h"

#include <float.h>

static float largest_weight(enum type from, enum type to)
{
    if (from == to || to == TYPE_F32)
        return FLT_MAX;
    return to == TYPE_BF16 ? bf16_widen(0x7F7F) : type_largest_weight(to);
}

static bool record_losses(const struct unit *unit, const struct encoding *encoding, struct repack_losses losses,
                          const char *target, struct error *err)
{
    encoding->log->rounded_scales += losses.rounded_scales;
    encoding->log->requantized_groups += losses.misfits;
    if (!encoding->exact || (!losses.rounded_scales && !losses.misfits))
        return true;
    error_set(err, false, "--exact: %s cannot hold %s", target,
              losses.misfits ? "the lowest code, which is used" : "all the scales");
    return unit_fail(unit, err);
}

static bool check_unrounded(const struct unit *unit, struct workspace *workspace, enum type type, const void *narrowed,
                            const float *values, int64_t count, struct error *err)
{
    if (!buffer_reserve(&workspace->work, type_bytes(TYPE_F32, count), err))
        return false;
    codec_for(unit->isa)->decode(type, narrowed, count, workspace->work.data);
    if (memcmp(workspace->work.data, values, (size_t)count * sizeof *values) == 0)
        return true;
    error_set(err, false, "--exact: %s cannot hold all the values; F32 can", type_name(type));
    return unit_fail(unit, err);
}

const void *encode_as_type(const struct unit *unit, struct workspace *workspace, enum type type,
                           const struct encoding *encoding, struct error *err)
{
    const struct view *view = unit->view;
    const struct codec *codec = codec_for(unit->isa);
    enum action action = encoding->route.action;
    struct repack_losses losses = {0};
    if (!buffer_reserve(&workspace->result, action == ACTION_COPY ? 0 : type_bytes(type, unit->count * view->columns),
                        err))
        return NULL;
    for (int64_t row = 0; row < unit->count && type_is_decodable(type); row += SOLVER_ROWS) {
        int64_t rows = MIN(SOLVER_ROWS, unit->count - row), count = rows * view->columns;
        const float *strip =
            unit_decode(unit, &workspace->strip, row, rows, largest_weight(view->type, type), type_name(type), err);
        if (!strip)
            return NULL;
        if (action == ACTION_COPY) /* these rows are only checked */
            continue;
        uint8_t *out = (uint8_t *)workspace->result.data + type_bytes(type, row * view->columns);
        if (action == ACTION_CONVERT)
            codec->narrow(type, strip, count, out);
        else if (action == ACTION_REPACK)
            repack_blocks(codec, view->type, unit_row(unit, row), count, type, out, &losses);
        else
            solver_for(unit->isa)->encode(type, strip, rows, view->columns, encoding->importance, out);
        if (action == ACTION_CONVERT && encoding->exact &&
            !check_unrounded(unit, workspace, type, out, strip, count, err))
            return NULL;
    }
    if (!record_losses(unit, encoding, losses, type_name(type), err))
        return NULL;
    return action == ACTION_COPY ? unit->stored : workspace->result.data;
}

/* Some rows of one part of a unit. */
struct strip {
    const struct unit *unit;
    int64_t row, column;
    struct row_problem problem;
    uint8_t *codes;
    float *scales;
};

static struct repack_losses repack_strip(const struct strip *strip)
{
    const struct row_problem *problem = &strip->problem;
    enum type from = strip->unit->view->type;
    struct repack_losses losses = {0};
    int64_t groups = divide_up(problem->columns, problem->grid.group);
    for (int64_t i = 0; i < problem->rows; i++) {
        const uint8_t *stored = unit_row(strip->unit, strip->row + i) + type_bytes(from, strip->column);
        uint8_t *codes = strip->codes + i * problem->columns;
        if (from == TYPE_GROUP_F8)
            repack_f8(stored, problem->columns, problem->grid.group, codes, strip->scales);
        else
            repack_run(codec_for(strip->unit->isa), from, stored, problem->columns, &problem->grid, codes,
                       strip->scales + i * groups, &losses);
    }
    return losses;
}

static bool encode_strip(const struct strip *strip, const struct packed_format *format, const struct encoding *encoding,
                         void *scratch, struct error *err)
{
    const struct solver *solver = solver_for(strip->unit->isa);
    bool repack = encoding->route.action == ACTION_REPACK;
    struct repack_losses losses = repack ? repack_strip(strip) : (struct repack_losses){0};
    if (!repack && format->codes == CODES_E4M3)
        solver->encode_f8(&strip->problem, strip->codes, strip->scales);
    else if (!repack || losses.misfits)
        solver->encode_rows(&strip->problem, scratch, strip->codes, strip->scales);
    if (losses.misfits) /* the groups that fit take their own codes back */
        repack_strip(strip);
    return record_losses(strip->unit, encoding, losses, format->name, err);
}

bool encode_as_codes(const struct unit *unit, struct workspace *workspace, const struct packed_target *target,
                     const struct encoding *encoding, struct code_rows *out, struct error *err)
{
    const struct packed_format *format = target->format;
    const float *importance = encoding->importance.values;
    int64_t stride = unit->view->columns, columns = stride / target->parts, groups = divide_up(columns, format->group);
    int64_t height = MAX(format->block_rows, SOLVER_ROWS);
    out->part_codes = unit->count * columns;
    out->part_scales = divide_up(unit->count, format->block_rows) * groups;
    if (!buffer_reserve(&workspace->work, solver_row_scratch(columns), err) ||
        !buffer_reserve(&workspace->codes, target->parts * (out->part_codes + type_bytes(TYPE_F32, out->part_scales)),
                        err))
        return false;
    out->scales = workspace->codes.data;
    out->codes = (uint8_t *)(out->scales + target->parts * out->part_scales);

    for (int64_t row = 0; row < unit->count; row += height) {
        int64_t rows = MIN(height, unit->count - row);
        const float *weights = unit_decode(unit, &workspace->strip, row, rows, F16_MAX, format->name, err);
        if (!weights)
            return false;
        for (int64_t part = 0, column = 0; part < target->parts; part++, column += columns) {
            struct column_weights own = {importance ? importance + column : NULL, encoding->importance.trusted};
            struct strip strip = {unit,
                                  row,
                                  column,
                                  {weights + column, rows, columns, stride, own, target->grid},
                                  out->codes + part * out->part_codes + row * columns,
                                  out->scales + part * out->part_scales + row / format->block_rows * groups};
            if (!encode_strip(&strip, format, encoding, workspace->work.data, err))
                return false;
        }
    }
    return true;
}
