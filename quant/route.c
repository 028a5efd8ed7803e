#include "quant/route.h"

#include <stdlib.h>

const char *action_name(enum action action)
{
    static const char *const names[] = {"copy", "repack", "convert", "quantize"};
    return names[action];
}

static bool is_quantized(const struct view *view)
{
    view = view_root(view);
    return view->packed || type_is_quantized(view->type);
}

static struct route requantize(const struct view *view, const char *why)
{
    return (struct route){ACTION_QUANTIZE, is_quantized(view) ? why : NULL};
}

static const char *why_no_levels(const struct view *view)
{
    const struct packed_matrix *packed = view->packed;
    if (!packed && view_root(view)->packed)
        return "their values are changed or moved on the way";
    if (packed && packed->reordered)
        return "act-order scatters their groups";
    if (packed && packed_is_integer(&packed->format))
        return "they need 9 bits, or their groups are not multiples of 32";
    if (view->type == TYPE_NVFP4)
        return "only NVFP4 has their grid, and llama.cpp applies its global scale to only some matrices";
    return "the output has another grid";
}

/* A group that uses a lowest code which the grid avoids is quantized by itself. */
static struct route route_to_grid(const struct view *view, const struct integer_grid *grid)
{
    struct levels levels;
    if (!view_levels(view, &levels))
        return requantize(view, why_no_levels(view));
    if (levels.low < -grid->high - 1 || levels.high > grid->high)
        return requantize(view, "the output has too few levels for their codes and zero points");
    if (levels.group < view->columns && levels.group % grid->group)
        return requantize(view, "the output has larger groups");
    return (struct route){ACTION_REPACK};
}

struct route route_to_type(const struct view *view, enum type type)
{
    if (view->type == type)
        return (struct route){ACTION_COPY};
    if (type_is_float(type))
        return (struct route){ACTION_CONVERT,
                              is_quantized(view) && type != TYPE_F32 ? "their values are rounded to 16 bits" : NULL};
    if (type != TYPE_Q4_0 && type != TYPE_Q5_0 && type != TYPE_Q8_0) {
        struct levels levels;
        return requantize(view, view_levels(view, &levels) ? "the output has another grid; COPY keeps theirs"
                                                           : why_no_levels(view));
    }
    struct integer_grid grid = integer_grid_of(type);
    return route_to_grid(view, &grid);
}

struct route route_to_packed(const struct view *view, const struct packed_format *format,
                             const struct integer_grid *grid)
{
    if (packed_is_integer(format))
        return route_to_grid(view, grid);
    if (view->type != TYPE_GROUP_F8)
        return requantize(view, "the output has another grid");
    const struct packed_format *source = &view->packed->format;
    bool shares = (source->block_rows % format->block_rows == 0 || source->block_rows >= view_root(view)->rows) &&
                  (source->group % format->group == 0 || source->group >= view->columns);
    return shares ? (struct route){ACTION_REPACK} : requantize(view, "the output has larger blocks");
}

static enum type view_keeping_type(const struct model *model, const struct tensor *tensor, const struct view *view)
{
    struct levels levels;
    if (view->type == TYPE_MXFP4 || (!model->is_checkpoint && view->type == view_root(view)->type))
        return view->type;
    if (view->type == TYPE_NVFP4 && arch_applies_scale(model->arch, tensor->role))
        return TYPE_NVFP4;
    if (view_levels(view, &levels))
        return levels.high < 8 ? TYPE_Q4_0 : levels.high < 16 ? TYPE_Q5_0 : TYPE_Q8_0;
    return view_float_type(view);
}

enum type keeping_type(const struct model *model, const struct tensor *tensor)
{
    enum type type = view_keeping_type(model, tensor, tensor->views);
    for (int i = 1; i < tensor->view_count; i++)
        if (view_keeping_type(model, tensor, &tensor->views[i]) != type)
            return TYPE_F32;
    return type;
}

static void count_route(struct route_log *log, struct route_count route)
{
    for (struct route_count *each = log->counts; each && each < log->counts + log->count; each++)
        if (strcmp(each->from, route.from) == 0 && each->to == route.to && each->route.action == route.route.action &&
            each->route.why == route.route.why) {
            each->matrices++;
            return;
        }
    APPEND(log->counts, log->count, route);
}

bool route_accept(struct route_log *log, struct route_rules rules, const struct model *model, const char *name,
                  const struct view *view, const char *to, struct route route, struct error *err)
{
    const char *from = view_type_name(view);
    if (route.action == ACTION_QUANTIZE && rules.exact)
        return fail(err, "%s: %s: --exact: %s to %s needs new rounding%s%s", model->path, name, from, to,
                    route.why ? ", since " : "", route.why ? route.why : "");
    if (route.action == ACTION_QUANTIZE && route.why && !model->is_checkpoint && !rules.allow_requantize)
        return fail(err,
                    "%s: %s: is already %s, and quantizing again adds a second error; start from the original model "
                    "or pass --allow-requantize to ingot-quantize",
                    model->path, name, from);
    if (view_root(view)->packed || route.action == ACTION_REPACK)
        count_route(log, (struct route_count){from, to, name, route, 1});
    return true;
}

void route_log_note_plan(const struct route_log *log, const struct reporter *reporter)
{
    for (const struct route_count *each = log->counts; each && each < log->counts + log->count; each++) {
        const char *verb = each->route.action == ACTION_QUANTIZE ? "are quantized again"
                           : each->route.action == ACTION_CONVERT || strcmp(each->to, "F32") == 0 ? "are expanded"
                                                                                                  : "keep their codes";
        report_note(reporter, "%s to %s: %" PRId64 " matrices, such as %s, %s%s%s", each->from, each->to,
                    each->matrices, each->first, verb, each->route.why ? ": " : "",
                    each->route.why ? each->route.why : "");
    }
}

void route_log_note_run(const struct route_log *log, const struct reporter *reporter)
{
    if (log->rounded_scales)
        report_note(reporter, "%" PRId64 " groups kept their codes, but their scales were rounded to the output's type",
                    log->rounded_scales);
    if (log->requantized_groups)
        report_note(reporter,
                    "%" PRId64 " groups were quantized again: they use the lowest code, whose sign kt-kernel's "
                    "AVX-512 kernels get wrong",
                    log->requantized_groups);
}

void route_log_free(struct route_log *log)
{
    free(log->counts);
    *log = (struct route_log){0};
}
