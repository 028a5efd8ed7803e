#include "quant/stream.h"

#include "formats/layout/codec.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>

/* A unit stays in the L2 cache. A scattered one is larger, since each of its columns is a read of its own. */
#define UNIT_WEIGHTS (1 << 18)
#define SCATTERED_UNIT_WEIGHTS (1 << 20)

struct stream {
    const struct stream_job *job;
    const struct piece **order;
    int64_t piece_count, weights;

    /* These change under the lock. */
    int64_t next_piece, next_row, units_taken, weights_taken;
};

static int by_source_position(const void *a, const void *b)
{
    const struct piece *p = *(const struct piece *const *)a, *q = *(const struct piece *const *)b;
    const struct view *x = p->view, *y = q->view;
    if (x->file != y->file)
        return x->file && y->file ? strcmp(x->file->path, y->file->path) : x->file ? 1 : -1;
    return x->offset != y->offset ? (x->offset > y->offset) - (x->offset < y->offset) : (p > q) - (p < q);
}

struct piece *stream_list_views(const struct model *model, int64_t *count)
{
    struct piece *pieces = NULL;
    for (int t = 0; t < model->tensor_count; t++)
        for (int v = 0; v < model->tensors[t].view_count; v++)
            APPEND(pieces, *count, (struct piece){&model->tensors[t].views[v], &model->tensors[t], v});
    return pieces;
}

static void order_pieces(struct stream *stream)
{
    const struct stream_job *job = stream->job;
    stream->order = alloc_zeroed((size_t)job->piece_count, sizeof *stream->order);
    for (int64_t i = 0; i < job->piece_count; i++)
        if (!job->skipped || !job->skipped[i]) {
            stream->order[stream->piece_count++] = &job->pieces[i];
            stream->weights += job->pieces[i].view->rows * job->pieces[i].view->columns;
        }
    qsort(stream->order, (size_t)stream->piece_count, sizeof *stream->order, by_source_position);
}

struct unit stream_whole_piece(const struct stream_job *job, int64_t index)
{
    const struct piece *piece = &job->pieces[index];
    return (struct unit){
        .tensor = piece->tensor,
        .view = piece->view,
        .index = piece->index,
        .count = piece->view->rows,
        .source = piece->view->file ? piece->view->file->path : job->model->path,
        .isa = job->isa,
        .piece = job->first_piece + index,
        .name = piece->name,
    };
}

/* Returns the unit's number, or -1 when none is left. */
static int64_t take_unit(struct stream *stream, struct unit *unit)
{
    if (stream->next_piece == stream->piece_count)
        return -1;
    const struct stream_job *job = stream->job;
    const struct piece *piece = stream->order[stream->next_piece];
    const struct view *view = piece->view;
    int64_t weights = MAX(view_is_scattered(view) ? SCATTERED_UNIT_WEIGHTS : UNIT_WEIGHTS, job->unit_weights);
    int64_t multiple = MAX(job->row_multiple, view->packed ? packed_row_multiple(&view->packed->format) : 1);
    int64_t rows = round_up(divide_up(weights, view->columns), multiple), left = view->rows - stream->next_row;
    *unit = stream_whole_piece(job, piece - job->pieces);
    unit->first = stream->next_row;
    unit->count = MIN(rows, left);
    stream->next_row = rows < left ? stream->next_row + rows : 0;
    stream->next_piece += rows >= left;
    report_progress(job->reporter, stream->weights_taken, stream->weights, "weights");
    stream->weights_taken += unit->count * view->columns;
    return stream->units_taken++;
}

bool unit_load(struct unit *unit, struct buffer *into, struct error *err)
{
    if (!buffer_reserve(into, unit->count * view_row_bytes(unit->view), err))
        return false;
    unit->stored = into->data;
    return view_read(unit->view, unit->first, unit->count, into->data, err);
}

void workspace_free(struct workspace *workspace)
{
    struct buffer *buffers[] = {&workspace->stored, &workspace->strip, &workspace->importance.values,
                                &workspace->work,   &workspace->codes, &workspace->result};
    for (size_t i = 0; i < COUNT_OF(buffers); i++)
        buffer_free(buffers[i]);
}

static bool run_unit(const struct stream_job *job, struct unit *unit, int64_t number, struct workspace *workspace,
                     struct error *err)
{
    if (job->output && output_job_has_unit(job->output, number))
        return true;
    return unit_load(unit, &workspace->stored, err) && job->run(job->context, unit, workspace, err) &&
           (!job->output || output_job_add_unit(job->output, number, err));
}

static void work(struct stream *stream, struct first_error *failure)
{
    struct workspace workspace = {0};
    while (first_error_none(failure)) {
        struct unit unit;
        struct error cause;
        int64_t number;
#pragma omp critical(stream)
        number = take_unit(stream, &unit);
        if (number < 0)
            break;
        if (!run_unit(stream->job, &unit, number, &workspace, &cause))
            first_error_report(failure, number, &cause);
    }
    workspace_free(&workspace);
}

bool stream_run(const struct stream_job *job, struct error *err)
{
    struct stream_job listed = *job;
    struct piece *views = job->pieces ? NULL : stream_list_views(job->model, &listed.piece_count);
    struct stream stream = {&listed};
    struct first_error failure = FIRST_ERROR(err);
    listed.pieces = job->pieces ? job->pieces : views;
    order_pieces(&stream);
#pragma omp parallel
    work(&stream, &failure);
    free(stream.order);
    free(views);
    report_progress(job->reporter, stream.weights, stream.weights, "weights");
    return first_error_none(&failure);
}

bool unit_fail(const struct unit *unit, struct error *err)
{
    if (!unit->name && tensor_is_experts(unit->tensor))
        error_prefix(err, "expert %d", tensor_view_origin(unit->tensor, unit->index).expert);
    return fail_in(err, "%s: %s", unit->source, unit->name ? unit->name : unit->tensor->name);
}

const float *unit_decode(const struct unit *unit, struct buffer *into, int64_t row, int64_t count, float limit,
                         const char *target, struct error *err)
{
    const struct codec *codec = codec_for(unit->isa);
    int64_t columns = unit->view->columns;
    if (!buffer_reserve(into, type_bytes(TYPE_F32, count * columns), err))
        return NULL;
    float *strip = into->data;
    view_decode(unit->view, codec, unit_row(unit, row), count, strip);
    int64_t bad = codec->find_beyond(strip, count * columns, limit);
    if (bad < 0)
        return strip;

    if (isfinite(strip[bad]))
        error_set(err, false, "%g is too large for %s; it needs BF16 or F32", strip[bad], target);
    else
        error_set(err, false, "the weight is %s; the file is broken", isnan(strip[bad]) ? "NaN" : "infinite");
    struct view_origin origin = unit->name ? (struct view_origin){0} : tensor_view_origin(unit->tensor, unit->index);
    error_prefix(err, "row %" PRId64 ", column %" PRId64, origin.row + unit->first + row + bad / columns,
                 origin.column + bad % columns);
    unit_fail(unit, err);
    return NULL;
}

static bool check_finite(void *, const struct unit *unit, struct workspace *workspace, struct error *err)
{
    return !type_is_decodable(unit->view->type) ||
           unit_decode(unit, &workspace->strip, 0, unit->count, FLT_MAX, "", err);
}

bool stream_check_finite(struct stream_job job, struct error *err)
{
    job.row_multiple = 1;
    job.run = check_finite;
    return stream_run(&job, err);
}

bool stream_blame_weight(const struct model *model, enum isa isa, struct error *err)
{
    stream_check_finite((struct stream_job){model, .isa = isa, .reporter = &(struct reporter){0}}, err);
    return false;
}
