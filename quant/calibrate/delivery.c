#include "quant/calibrate/delivery.h"

#include "formats/layout/codec.h"
#include "formats/model/derive.h"
#include "formats/model/reshape.h"

#include <stdlib.h>

/* A checkpoint's linear layer has a name, and is in the checkpoint's form: it may hold two of the model's tensors. */
static bool is_fused(const struct piece *piece)
{
    return piece->name && piece->view->rows != piece->tensor->views->rows;
}

static void link_partners(struct delivery *delivery, int64_t number)
{
    const struct model *model = delivery->job->model;
    const struct tensor *own = delivery->job->pieces[number].tensor;
    const char *fused = arch_spec(model->arch, own->role)->fused;
    for (enum role role = T_ATTN_NORM; role < ROLE_COUNT; role++) {
        const struct tensor *other = model_weight(model, role, own->layer);
        const struct tensor_spec *spec = other ? arch_spec(model->arch, role) : NULL;
        if (spec && spec->fused && strcmp(spec->fused, fused) == 0)
            delivery->pieces[other - model->tensors][0] = number;
    }
}

void delivery_open(struct delivery *delivery, const struct stream_job *job, const struct target *targets)
{
    const struct model *model = job->model;
    *delivery = (struct delivery){job, targets, alloc_zeroed((size_t)model->tensor_count, sizeof *delivery->pieces),
                                  alloc_zeroed((size_t)job->piece_count, sizeof *delivery->written)};
    for (int t = 0; t < model->tensor_count; t++) {
        delivery->pieces[t] = alloc_zeroed((size_t)model->tensors[t].view_count, sizeof **delivery->pieces);
        for (int view = 0; view < model->tensors[t].view_count; view++)
            delivery->pieces[t][view] = NO_PIECE;
    }
    for (int64_t i = 0; i < job->piece_count; i++) {
        const struct piece *piece = &job->pieces[i];
        if (targets[i].type == TYPE_NONE)
            continue;
        delivery->pieces[piece->tensor - model->tensors][piece->index] = i;
        if (is_fused(piece))
            link_partners(delivery, i);
    }
}

static int64_t piece_of(const struct delivery *delivery, const struct tensor *tensor, int view)
{
    return tensor ? delivery->pieces[tensor - delivery->job->model->tensors][view] : NO_PIECE;
}

int64_t delivery_pending(const struct delivery *delivery, const struct tensor *tensor, int view)
{
    int64_t piece = piece_of(delivery, tensor, view);
    return piece == NO_PIECE || delivery->written[piece] ? NO_PIECE : piece;
}

const int32_t *delivery_sources(struct delivery *delivery, int64_t number)
{
    const struct piece *piece = &delivery->job->pieces[number];
    if (!piece->name || !(arch_spec(delivery->job->model->arch, piece->tensor->role)->flags & VALUE_HEAD_COLUMNS))
        return NULL;
    int32_t *sources = arena_keep(&delivery->arena, alloc_zeroed((size_t)piece->view->columns, sizeof *sources));
    for (int32_t i = 0; i < piece->view->columns; i++)
        sources[view_stored_column(piece->tensor->views, i)] = i;
    return sources;
}

/* Inputs of 16 bits meet weights of 16 bits twice as fast as they meet groups of integers. */
static bool narrow_groups(struct delivery *delivery, struct view *view, struct error *err)
{
    const struct codec *codec = codec_for(delivery->job->isa);
    int64_t count = view->rows * view->columns;
    uint16_t *halves = arena_keep(&delivery->arena, alloc_scratch(type_bytes(TYPE_BF16, count), err));
    if (!halves)
        return false;
#pragma omp parallel for
    for (int64_t at = 0; at < count; at += MAX_BLOCK) {
        float values[MAX_BLOCK];
        codec->decode(view->type, (const uint8_t *)view->memory + type_bytes(view->type, at),
                      MIN(MAX_BLOCK, count - at), values);
        codec->narrow(TYPE_BF16, values, MIN(MAX_BLOCK, count - at), halves + at);
    }
    view->type = TYPE_BF16;
    view->memory = halves;
    return true;
}

bool delivery_solve(struct delivery *delivery, struct matrix_solver *solver, int64_t number,
                    const struct factor *factor, struct correction correction, struct error *err)
{
    struct stream_job job = *delivery->job;
    struct piece piece = job.pieces[number];
    const struct target *target = &delivery->targets[number];
    struct view result = {target->type, .rows = piece.view->rows, .columns = piece.view->columns};
    uint8_t *bytes = alloc_scratch(result.rows * view_row_bytes(&result), err);
    struct matrix_problem problem = {stream_whole_piece(&job, number), target, factor, correction};
    result.memory = arena_keep(&delivery->arena, bytes);
    if (!bytes || !solve_matrix(solver, &problem, bytes, err))
        return false;

    APPEND(delivery->solved, delivery->solved_count, (struct solved_piece){number, result});
    delivery->written[number] = true;
    piece.view = &result;
    job.pieces = &piece;
    job.piece_count = 1;
    job.first_piece = number;
    job.skipped = NULL;
    job.output = NULL;
    job.reporter = &(struct reporter){0};
    return stream_run(&job, err) && (result.type != TYPE_GROUP_I8 ||
                                     narrow_groups(delivery, &delivery->solved[delivery->solved_count - 1].view, err));
}

const struct view *delivery_find(struct delivery *delivery, const struct tensor *tensor, int index)
{
    const struct model *model = delivery->job->model;
    int64_t number = piece_of(delivery, tensor, index);
    for (int i = delivery->solved_count - 1; i >= 0; i--) {
        if (delivery->solved[i].number != number)
            continue;
        const struct piece *piece = &delivery->job->pieces[number];
        struct reshape reshape = {&delivery->arena, model->arch, &model->hp, arch_spec(model->arch, tensor->role),
                                  is_fused(piece)};
        struct view view = piece->name ? reshape_view(&reshape, delivery->solved[i].view, 0) : delivery->solved[i].view;
        return arena_copy(&delivery->arena, &view, sizeof view);
    }
    return NULL;
}

void delivery_forget(struct delivery *delivery)
{
    arena_free(&delivery->arena);
    free(delivery->solved);
    delivery->solved = NULL;
    delivery->solved_count = 0;
}

bool delivery_finish(struct delivery *delivery, struct error *err)
{
    struct stream_job job = *delivery->job;
    job.skipped = delivery->written;
    job.output = NULL; /* several deliveries would give their units the same numbers */
    return stream_run(&job, err);
}

void delivery_close(struct delivery *delivery)
{
    delivery_forget(delivery);
    for (int t = 0; t < delivery->job->model->tensor_count; t++)
        free(delivery->pieces[t]);
    free(delivery->pieces);
    free(delivery->written);
    *delivery = (struct delivery){0};
}
