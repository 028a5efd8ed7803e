#include "quant/stream.h"

#include "formats/layout/codec.h"

#include <math.h>
#include <stdlib.h>

/* A unit stays in the L2 cache. A transposed one is larger, since each of its columns is a read of its own. */
#define UNIT_WEIGHTS (1 << 18)
#define TRANSPOSED_UNIT_WEIGHTS (1 << 20)

struct piece {
    const struct view *view;
    const struct tensor *tensor;
};

struct stream {
    const struct stream_job *job;
    struct piece *pieces;
    int64_t piece_count, weights;

    /* These change under the lock. */
    int64_t next_piece, next_row, units_taken, weights_taken;
};

static int by_source_position(const void *a, const void *b)
{
    const struct view *x = ((const struct piece *)a)->view, *y = ((const struct piece *)b)->view;
    if (x->file != y->file)
        return x->file && y->file ? strcmp(x->file->path, y->file->path) : x->file ? 1 : -1;
    return (x->offset > y->offset) - (x->offset < y->offset);
}

static void list_pieces(struct stream *stream)
{
    const struct model *model = stream->job->model;
    for (int t = 0; t < model->tensor_count; t++) {
        const struct tensor *tensor = &model->tensors[t];
        if (stream->job->experts_only && !role_traits[tensor->role].per_expert)
            continue;
        for (int v = 0; v < tensor->view_count; v++)
            APPEND(stream->pieces, stream->piece_count, (struct piece){&tensor->views[v], tensor});
        stream->weights += shape_size(&tensor->shape);
    }
    if (stream->pieces)
        qsort(stream->pieces, (size_t)stream->piece_count, sizeof *stream->pieces, by_source_position);
}

/* Returns the unit's number, or -1 when none is left. */
static int64_t take_unit(struct stream *stream, struct unit *unit)
{
    if (stream->next_piece == stream->piece_count)
        return -1;
    struct piece piece = stream->pieces[stream->next_piece];
    const struct view *view = piece.view;
    int64_t weights = view->transposed_stride ? TRANSPOSED_UNIT_WEIGHTS : UNIT_WEIGHTS;
    int64_t rows = round_up(divide_up(weights, view->columns), stream->job->row_multiple),
            left = view->rows - stream->next_row;
    *unit = (struct unit){
        .tensor = piece.tensor,
        .view = view,
        .index = (int)(view - piece.tensor->views),
        .first = stream->next_row,
        .count = MIN(rows, left),
        .source = view->file ? view->file->path : stream->job->model->path,
        .isa = stream->job->isa,
    };
    stream->next_row = rows < left ? stream->next_row + rows : 0;
    stream->next_piece += rows >= left;
    report_progress(stream->job->reporter, stream->weights_taken, stream->weights, "weights");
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
        if (!unit_load(&unit, &workspace.stored, &cause) ||
            !stream->job->run(stream->job->context, &unit, &workspace, &cause))
            first_error_report(failure, number, &cause);
    }
    struct buffer *buffers[] = {&workspace.stored, &workspace.strip, &workspace.importance, &workspace.work,
                                &workspace.result};
    for (size_t i = 0; i < COUNT_OF(buffers); i++)
        buffer_free(buffers[i]);
}

bool stream_run(const struct stream_job *job, struct error *err)
{
    struct stream stream = {.job = job};
    struct first_error failure = FIRST_ERROR(err);
    list_pieces(&stream);
#pragma omp parallel
    work(&stream, &failure);
    free(stream.pieces);
    report_progress(job->reporter, stream.weights, stream.weights, "weights");
    return first_error_none(&failure);
}

const float *unit_decode(const struct unit *unit, struct buffer *into, int64_t row, int64_t count, float limit,
                         const char *target, struct error *err)
{
    const struct codec *codec = codec_for(unit->isa);
    int64_t columns = unit->view->columns;
    if (!buffer_reserve(into, type_bytes(TYPE_F32, count * columns), err))
        return NULL;
    float *strip = into->data;
    codec->decode(unit->view->type, (const char *)unit->stored + row * view_row_bytes(unit->view), count * columns,
                  strip);
    int64_t bad = codec->find_beyond(strip, count * columns, limit);
    if (bad < 0)
        return strip;

    if (isfinite(strip[bad]))
        error_set(err, false, "%g is too large for %s; it needs BF16 or F32", strip[bad], target);
    else
        error_set(err, false, "the weight is %s; the file is broken", isnan(strip[bad]) ? "NaN" : "infinite");
    struct view_origin origin = tensor_view_origin(unit->tensor, unit->index);
    error_prefix(err, "row %" PRId64 ", column %" PRId64, origin.row + unit->first + row + bad / columns,
                 origin.column + bad % columns);
    if (unit->tensor->view_count > 1)
        error_prefix(err, "expert %d", origin.expert);
    error_prefix(err, "%s: %s", unit->source, unit->tensor->name);
    return NULL;
}
