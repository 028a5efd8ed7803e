/* The backend's table, and the operations that are one kernel each. */
#include "engine/cuda/gpu.h"

#include <stdlib.h>

static bool reserve(struct backend *backend, struct buffer *memory, int64_t rows, int64_t columns,
                    struct matrix *matrix, struct error *err)
{
    int64_t stride = round_up(columns, 16);
    *matrix = (struct matrix){gpu_reserve(gpu_of(backend), memory, type_bytes(TYPE_F32, rows * stride)), rows, columns,
                              stride};
    return gpu_ok(gpu_of(backend), err);
}

static void release(struct backend *backend, struct buffer *memory)
{
    gpu_release(gpu_of(backend), memory);
}

static void copy(struct backend *backend, struct matrix from, struct matrix to)
{
    LAUNCH(gpu_of(backend), copy, to.rows, from, to);
}

static struct matrix dense_at(void *data, int64_t rows, int64_t columns)
{
    return (struct matrix){data, rows, columns, columns};
}

/* Some rows of a matrix, and a dense twin of them in a pinned buffer. */
struct staged_rows {
    struct staged staged;
    struct matrix rows, twin;
    int64_t first;
};

/* Goes on to the next rows. Start from zeros. */
static bool stage_rows(struct backend *backend, struct matrix matrix, struct staged_rows *piece)
{
    struct device *gpu = gpu_of(backend);
    int64_t row_bytes = type_bytes(TYPE_F32, matrix.columns), first = piece->first + piece->rows.rows;
    if (first == matrix.rows)
        return false;
    int64_t count = gpu_fitting(gpu_slab_limit(gpu), row_bytes, matrix.rows - first);
    struct staged staged = gpu_stage(gpu, count * row_bytes);
    if (staged.host)
        *piece = (struct staged_rows){staged, matrix_rows(matrix, first, count),
                                      dense_at(staged.device, count, matrix.columns), first};
    return staged.host;
}

static void upload(struct backend *backend, const float *dense, struct matrix to)
{
    for (struct staged_rows piece = {0}; stage_rows(backend, to, &piece);) {
        memcpy(piece.staged.host, dense + piece.first * to.columns, (size_t)piece.staged.bytes);
        gpu_send(gpu_of(backend), piece.staged);
        copy(backend, piece.twin, piece.rows);
    }
}

static bool download(struct backend *backend, struct matrix from, float *dense, struct error *err)
{
    for (struct staged_rows piece = {0}; stage_rows(backend, from, &piece);) {
        copy(backend, piece.rows, piece.twin);
        if (gpu_receive(gpu_of(backend), piece.staged, err))
            memcpy(dense + piece.first * from.columns, piece.staged.host, (size_t)piece.staged.bytes);
    }
    return gpu_ok(gpu_of(backend), err);
}

/* The rows lie all over the table, so the host reads and decodes them. */
static bool look_up(struct backend *backend, const struct view *table, const int32_t *rows, float scale,
                    struct matrix out, struct error *err)
{
    struct first_error failure = FIRST_ERROR(err);
    for (struct staged_rows piece = {0}; first_error_none(&failure) && stage_rows(backend, out, &piece);) {
#pragma omp parallel for
        for (int64_t t = 0; t < piece.rows.rows; t++) {
            struct error cause;
            float *row = (float *)piece.staged.host + t * out.columns;
            if (!view_read_values(table, rows[piece.first + t], 1, row, &cause))
                first_error_report(&failure, t, &cause);
            for (int64_t i = 0; i < out.columns; i++)
                row[i] *= scale;
        }
        gpu_send(gpu_of(backend), piece.staged);
        copy(backend, piece.twin, piece.rows);
    }
    return first_error_none(&failure) && gpu_ok(gpu_of(backend), err);
}

static bool normalize(struct backend *backend, const struct norm *norm, struct matrix in, struct matrix out,
                      struct error *err)
{
    struct device *gpu = gpu_of(backend);
    const float *gain, *bias;
    int width = (int)norm->gain->shape.dims[0];
    if (!gpu_load_vector(gpu, 0, norm->gain, &gain, err) || !gpu_load_vector(gpu, 1, norm->bias, &bias, err))
        return false;
    LAUNCH(gpu, normalize, in.rows * (in.columns / width), in, out, gain, bias, width, norm->centred, norm->epsilon);
    return gpu_ok(gpu, err);
}

static void rotate(struct backend *backend, const struct rotation *rotation, struct matrix heads)
{
    LAUNCH(gpu_of(backend), rotate, heads.rows, heads, rotation->table, rotation->first_position, rotation->positions,
           rotation->head_size, rotation->offset, rotation->pairs == PAIRS_ADJACENT);
}

static bool route(struct backend *backend, const struct hparams *hp, struct matrix logits, const struct tensor *bias,
                  struct choice *chosen, struct error *err)
{
    struct device *gpu = gpu_of(backend);
    struct route_rule rule = {hp->router, hp->experts, hp->experts_used};
    int64_t width = ROUTE_SCRATCH(hp->experts, hp->router.groups);
    int64_t step = gpu_fitting(gpu_scratch_limit(gpu), type_bytes(TYPE_F32, width), logits.rows);
    int64_t bytes = logits.rows * hp->experts_used * (int64_t)sizeof *chosen;
    struct matrix scratch = dense_at(gpu_scratch(gpu, 1, type_bytes(TYPE_F32, step * width)), step, width);
    struct choice *choices = gpu_scratch(gpu, 2, bytes);
    const float *biases;
    if (!gpu_load_vector(gpu, 0, bias, &biases, err) || !gpu_ok(gpu, err))
        return false;
    for (int64_t first = 0; first < logits.rows; first += step) {
        struct matrix some = matrix_rows(logits, first, MIN(step, logits.rows - first));
        LAUNCH(gpu, route, divide_up(some.rows, WARP), rule, some, scratch, biases, choices + first * hp->experts_used);
    }
    return gpu_get(gpu, choices, bytes, chosen, err);
}

static void limit(struct backend *backend, float bound, bool soft, struct matrix x)
{
    LAUNCH(gpu_of(backend), map, x.rows, soft ? MAP_SOFT_CAP : MAP_CLAMP, bound, x);
}

static void add(struct backend *backend, struct matrix from, float scale, struct matrix to)
{
    LAUNCH(gpu_of(backend), map, to.rows, MAP_ADD, scale, to, from);
}

static void clear(struct backend *backend, struct matrix matrix)
{
    LAUNCH(gpu_of(backend), map, matrix.rows, MAP_CLEAR, 0, matrix);
}

static void round_to_bf16(struct backend *backend, struct matrix matrix)
{
    LAUNCH(gpu_of(backend), map, matrix.rows, MAP_BF16, 0, matrix);
}

static void activate(struct backend *backend, enum activation activation, struct matrix x, struct matrix up)
{
    LAUNCH(gpu_of(backend), activate, x.rows, activation, x, up);
}

static void mix(struct backend *backend, const struct mixture *mixture, struct matrix from, struct matrix to)
{
    struct device *gpu = gpu_of(backend);
    int64_t count = mixture->starts[to.rows];
    const int32_t *starts = gpu_put(gpu, 0, mixture->starts, 4 * (to.rows + 1));
    const int32_t *rows = gpu_put(gpu, 1, mixture->rows, 4 * count);
    const float *weights = gpu_put(gpu, 2, mixture->weights, 4 * count);
    LAUNCH(gpu, mix, to.rows, from, to, starts, rows, weights, mixture->scale);
}

/* Through scratch space, since the rows of one launch move in any order. */
static void compact(struct backend *backend, const int32_t *rows, int64_t count, struct matrix matrix)
{
    struct device *gpu = gpu_of(backend);
    int64_t row_bytes = type_bytes(TYPE_F32, matrix.columns),
            step = gpu_fitting(gpu_scratch_limit(gpu), row_bytes, count);
    for (int64_t first = 0; first < count; first += step) {
        struct matrix held = dense_at(gpu_scratch(gpu, 0, step * row_bytes), MIN(step, count - first), matrix.columns);
        const int32_t *sources = gpu_put(gpu, 1, rows + first, 4 * held.rows);
        LAUNCH(gpu, copy, held.rows, matrix, held, sources);
        copy(backend, held, matrix_rows(matrix, first, held.rows));
    }
}

static void score(struct backend *backend, const struct logit_tile *tile, const struct logit_tile *reference)
{
    static const struct logit_tile none;
    LAUNCH(gpu_of(backend), score, tile->logits.rows, *tile, reference ? *reference : none);
}

static void close_backend(struct backend *backend)
{
    for (int i = 0; i < SCRATCH_SLOTS; i++)
        release(backend, &gpu_of(backend)->scratch[i]);
}

const struct backend_ops gpu_ops = {
    .reserve = reserve,
    .release = release,
    .upload = upload,
    .download = download,
    .look_up = look_up,
    .normalize = normalize,
    .multiply = gpu_multiply,
    .rotate = rotate,
    .attend = gpu_attend,
    .choose_keys = gpu_choose_keys,
    .delta = gpu_delta,
    .route = route,
    .limit = limit,
    .copy = copy,
    .activate = activate,
    .add = add,
    .mix = mix,
    .clear = clear,
    .round_to_bf16 = round_to_bf16,
    .compact = compact,
    .score = score,
    .add_squares = gpu_add_squares,
    .energies = gpu_energies,
    .combine = gpu_combine,
    .add_crossed = gpu_add_crossed,
    .close = close_backend,
};
