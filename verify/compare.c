#include "verify/compare.h"

#include "quant/stream.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>

/* Each piece of this many rows is summed by itself, so that the order of the threads changes nothing. */
#define PIECE_ROWS 128

/* Of the magnitudes with the right sign less those with the wrong one, over both. Unrelated weights give 0,
 * but in one run only to within about 0.2. */
#define LEAST_AGREEMENT 0.25
#define LEAST_AGREEMENT_IN_A_RUN 0.7

double distance_relative(struct distance distance)
{
    return distance.error == 0 ? 0 : sqrt(distance.error / distance.norm);
}

static bool agrees_below(struct distance distance, double least)
{
    return distance.agreeing - distance.opposed <= least * (distance.agreeing + distance.opposed);
}

bool distance_is_unrelated(struct distance distance)
{
    return agrees_below(distance, LEAST_AGREEMENT);
}

static void distance_add(struct distance *to, struct distance more)
{
    to->error += more.error;
    to->norm += more.norm;
    to->agreeing += more.agreeing;
    to->opposed += more.opposed;
    to->spot = more.spot.error > to->spot.error ? more.spot : to->spot;
}

const struct tensor *compare_counterpart(const struct model *model, const struct tensor *tensor)
{
    if (tensor->layer >= hparams_all_layers(&model->hp))
        return NULL;
    if (tensor->role == T_OUTPUT)
        return model_head(model);
    return (tensor->is_bias ? model_bias : model_weight)(model, tensor->role, tensor->layer);
}

static bool check_contains(const struct model *whole, const struct model *part, struct error *err)
{
    for (int i = 0; i < part->tensor_count; i++) {
        const struct tensor *tensor = &part->tensors[i], *other = compare_counterpart(whole, tensor);
        bool may_lack = (whole->is_checkpoint && role_traits[tensor->role].columns == D_ROPE_PAIRS) ||
                        (tensor->layer >= part->hp.layers && !whole->hp.predictors);
        if (!other && !may_lack)
            return fail(err, "%s has %s, but %s has not", part->path, tensor->name, whole->path);
        if (other && !shape_equal(&tensor->shape, &other->shape))
            return fail(err, "%s is %s in %s and %s in %s", tensor->name, shape_text(&tensor->shape).text, part->path,
                        shape_text(&other->shape).text, whole->path);
    }
    return true;
}

INLINE struct distance run_distance(const float *found, const float *expected, int64_t count)
{
    enum { CHAINS = 4 };
    double error[CHAINS] = {0}, norm[CHAINS] = {0};
    float agreeing[CHAINS] = {0}, opposed[CHAINS] = {0};
    for (int64_t at = 0; at < count; at += CHAINS)
        for (int i = 0; i < MIN(CHAINS, count - at); i++) {
            float weight = expected[at + i], product = found[at + i] * weight;
            double difference = (double)found[at + i] - weight;
            error[i] += difference * difference;
            norm[i] += (double)weight * weight;
            agreeing[i] += fabsf(weight) * (float)(product > 0);
            opposed[i] += fabsf(weight) * (float)(product < 0);
        }
    struct distance sum = {0};
    for (int i = 0; i < CHAINS; i++)
        distance_add(&sum, (struct distance){error[i], norm[i], agreeing[i], opposed[i]});
    return sum;
}

/* `runs` is room for one distance for each run of the row. */
static struct distance row_distance(const float *found, const float *expected, int64_t count, struct view_origin origin,
                                    struct distance *runs)
{
    struct distance sum = {0};
    int64_t whole = count / SPOT_COLUMNS, done = whole * SPOT_COLUMNS;
    for (int64_t i = 0; i < whole; i++)
        distance_add(&sum, runs[i] = run_distance(found + i * SPOT_COLUMNS, expected + i * SPOT_COLUMNS, SPOT_COLUMNS));
    distance_add(&sum, runs[whole] = run_distance(found + done, expected + done, count - done));

    double usual = SPOT_COLUMNS * fmax(sum.norm / (double)count, NEGLIGIBLE_WEIGHT * NEGLIGIBLE_WEIGHT);
    for (int64_t i = 0; i <= whole; i++) {
        double scale = MAX(runs[i].norm, usual);
        if (runs[i].error > sum.spot.error * scale)
            sum.spot = (struct spot){(float)fmin(runs[i].error / scale, FLT_MAX), (int32_t)origin.row,
                                     (int32_t)(origin.column + i * SPOT_COLUMNS),
                                     agrees_below(runs[i], LEAST_AGREEMENT_IN_A_RUN)};
    }
    return sum;
}

/* The reference's rows for a piece. */
static const float *reference_rows(const struct comparison *comparison, const struct unit *unit, int64_t row,
                                   int64_t rows, struct workspace *workspace, struct error *err)
{
    struct view_origin origin = tensor_view_origin(unit->tensor, unit->index);
    const struct tensor *tensor = compare_counterpart(comparison->reference, unit->tensor);
    const struct view *view = &tensor->views[origin.expert];
    struct unit theirs = {
        tensor, view, origin.expert, origin.row + unit->first + row, rows, comparison->reference->path, unit->isa};
    if (!unit_load(&theirs, &workspace->work, err))
        return NULL;
    const float *values = unit_decode(&theirs, &workspace->result, 0, theirs.count, FLT_MAX, "", err);
    return values ? values + origin.column : NULL;
}

static bool compare_unit(void *context, const struct unit *unit, struct workspace *workspace, struct error *err)
{
    const struct comparison *comparison = context;
    const struct tensor_distance *result = &comparison->tensors[unit->tensor - comparison->model->tensors];
    int64_t columns = unit->view->columns, stride = unit->tensor->shape.dims[0];
    struct view_origin origin = tensor_view_origin(unit->tensor, unit->index);
    origin.row += unit->first;
    if (!buffer_reserve(&workspace->codes, (columns / SPOT_COLUMNS + 1) * (int64_t)sizeof(struct distance), err))
        return false;
    for (int64_t row = 0; result->compared && row < unit->count; row += PIECE_ROWS) {
        int64_t rows = MIN(PIECE_ROWS, unit->count - row);
        const float *found = unit_decode(unit, &workspace->strip, row, rows, FLT_MAX, "", err);
        const float *expected = found ? reference_rows(comparison, unit, row, rows, workspace, err) : NULL;
        if (!expected)
            return false;
        int64_t piece = unit->index * divide_up(unit->view->rows, PIECE_ROWS) + (unit->first + row) / PIECE_ROWS;
        for (int64_t i = 0; i < rows; i++, origin.row++)
            distance_add(&result->pieces[piece], row_distance(found + i * columns, expected + i * stride, columns,
                                                              origin, workspace->codes.data));
    }
    return true;
}

static int64_t piece_count(const struct tensor *tensor)
{
    return tensor->view_count * divide_up(tensor->views[0].rows, PIECE_ROWS);
}

bool compare_weights(struct comparison *comparison, const struct model *model, const struct model *reference,
                     enum isa isa, const struct reporter *reporter, struct error *err)
{
    *comparison =
        (struct comparison){model, reference, alloc_zeroed((size_t)model->tensor_count, sizeof *comparison->tensors)};
    if (!check_contains(reference, model, err) || !check_contains(model, reference, err))
        return false;
    for (int i = 0; i < model->tensor_count; i++)
        comparison->tensors[i] = (struct tensor_distance){
            .compared = compare_counterpart(reference, &model->tensors[i]),
            .experts = alloc_zeroed((size_t)model->tensors[i].shape.dims[2], sizeof(struct distance)),
            .pieces = alloc_zeroed((size_t)piece_count(&model->tensors[i]), sizeof(struct distance)),
        };
    if (!stream_run(&(struct stream_job){model, .row_multiple = PIECE_ROWS, .isa = isa, .reporter = reporter,
                                         .run = compare_unit, .context = comparison},
                    err))
        return false;

    for (int i = 0; i < model->tensor_count; i++) {
        struct tensor_distance *result = &comparison->tensors[i];
        int64_t pieces = piece_count(&model->tensors[i]), per_expert = pieces / model->tensors[i].shape.dims[2];
        for (int64_t piece = 0; piece < pieces; piece++) {
            distance_add(&result->experts[piece / per_expert], result->pieces[piece]);
            distance_add(&result->whole, result->pieces[piece]);
        }
        if (tensor_is_matrix(&model->tensors[i]))
            distance_add(&comparison->total, result->whole);
    }
    return true;
}

void comparison_free(struct comparison *comparison)
{
    for (int i = 0; comparison->tensors && i < comparison->model->tensor_count; i++) {
        free(comparison->tensors[i].experts);
        free(comparison->tensors[i].pieces);
    }
    free(comparison->tensors);
    *comparison = (struct comparison){0};
}
