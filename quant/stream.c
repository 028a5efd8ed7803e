/* Runs a plan. Threads take bounded units of rows in the order of the source files, and write each where it belongs. */
#include "quant/plan.h"

#include "quant/encode.h"

#include <stdlib.h>

/* A unit stays in the L2 cache. A transposed one is larger, since each of its columns is a read of its own. */
#define UNIT_WEIGHTS (1 << 18)
#define TRANSPOSED_UNIT_WEIGHTS (1 << 20)

struct piece {
    const struct view *view;
    int tensor;
};

struct unit {
    struct piece piece;
    int64_t number, first, count;
};

struct stream {
    struct plan *plan;
    const struct reporter *reporter;
    struct piece *pieces;
    int64_t piece_count, weights;

    /* These change under the lock. */
    int64_t next_piece, next_row, next_number, weights_taken;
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
    const struct model *model = stream->plan->model;
    for (int t = 0; t < model->tensor_count; t++) {
        for (int v = 0; v < model->tensors[t].view_count; v++)
            APPEND(stream->pieces, stream->piece_count, (struct piece){&model->tensors[t].views[v], t});
        stream->weights += shape_size(&model->tensors[t].shape);
    }
    if (stream->pieces)
        qsort(stream->pieces, (size_t)stream->piece_count, sizeof *stream->pieces, by_source_position);
}

static bool take_unit(struct stream *stream, struct unit *unit)
{
    bool any;
#pragma omp critical(stream)
    {
        any = stream->next_piece < stream->piece_count;
        if (any) {
            struct piece piece = stream->pieces[stream->next_piece];
            int64_t columns = piece.view->columns, left = piece.view->rows - stream->next_row;
            int64_t weights = piece.view->transposed_stride ? TRANSPOSED_UNIT_WEIGHTS : UNIT_WEIGHTS;
            int64_t rows = round_up(divide_up(weights, columns), columns < weights ? SOLVER_ROWS : 1);
            *unit = (struct unit){piece, stream->next_number++, stream->next_row, MIN(rows, left)};
            stream->next_row = rows < left ? stream->next_row + rows : 0;
            stream->next_piece += rows >= left;
            report_progress(stream->reporter, stream->weights_taken, stream->weights, "weights");
            stream->weights_taken += unit->count * columns;
        }
    }
    return any;
}

static bool run_unit(struct plan *plan, const struct unit *unit, struct encoder *encoder, struct buffer *importance,
                     struct error *err)
{
    const struct tensor *tensor = &plan->model->tensors[unit->piece.tensor];
    const struct placement *place = &plan->placements[unit->piece.tensor];
    const struct view *view = unit->piece.view;
    int index = (int)(view - tensor->views);

    struct column_weights weights = {0};
    if (type_is_quantized(place->type) && place->type != view->type &&
        !importance_read(plan->model, tensor, &plan->entries[unit->piece.tensor], index, importance, &weights, err))
        return false;

    const void *bytes;
    if (!encode_rows(encoder, view, unit->first, unit->count, place->type, weights, &bytes, err)) {
        if (tensor->view_count > 1)
            error_prefix(err, "expert %d", index);
        return fail_in(err, "%s: %s", view->file ? view->file->path : plan->model->path, tensor->name);
    }
    int64_t offset = place->offset + type_bytes(place->type, (index * view->rows + unit->first) * view->columns);
    return output_write(&plan->writer.output.files[place->shard], offset, bytes,
                        type_bytes(place->type, unit->count * view->columns), err);
}

bool plan_run(struct plan *plan, enum isa isa, const struct reporter *reporter, struct error *err)
{
    if (!gguf_writer_start(&plan->writer, &plan->model->files, err))
        return false;
    struct stream stream = {.plan = plan, .reporter = reporter};
    struct first_error failure = FIRST_ERROR(err);
    list_pieces(&stream);

#pragma omp parallel
    {
        struct encoder encoder = {.isa = isa};
        struct buffer importance = {0};
        struct error cause;
        for (struct unit unit; first_error_none(&failure) && take_unit(&stream, &unit);)
            if (!run_unit(plan, &unit, &encoder, &importance, &cause))
                first_error_report(&failure, unit.number, &cause);
        buffer_free(&importance);
        encoder_free(&encoder);
    }
    free(stream.pieces);

    if (!first_error_none(&failure) || !output_commit(&plan->writer.output, err))
        return false;
    report_progress(reporter, stream.weights, stream.weights, "weights");
    return true;
}
