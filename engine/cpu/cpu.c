/* The backend's operations on the CPU: parallel loops around the kernels. */
#include "engine/cpu/cpu.h"

#include "engine/route_token.h"

#include <omp.h>
#include <stdlib.h>

static bool reserve(struct backend *, struct buffer *memory, int64_t rows, int64_t columns, struct matrix *matrix,
                    struct error *err)
{
    int64_t stride = round_up(columns, 16) | 16; /* an odd number of cache lines keeps rows out of each other's sets */
    bool ok = buffer_reserve(memory, type_bytes(TYPE_F32, rows * stride), err);
    *matrix = (struct matrix){memory->data, rows, columns, stride};
    return ok;
}

static void release(struct backend *, struct buffer *memory)
{
    buffer_free(memory);
}

static void upload(struct backend *, const float *dense, struct matrix to)
{
    for (int64_t row = 0; row < to.rows; row++)
        memcpy(matrix_row(to, row), dense + row * to.columns, (size_t)to.columns * sizeof *dense);
}

static bool download(struct backend *backend, struct matrix from, float *dense, struct error *err)
{
    (void)backend, (void)err;
    for (int64_t row = 0; row < from.rows; row++)
        memcpy(dense + row * from.columns, matrix_row(from, row), (size_t)from.columns * sizeof *dense);
    return true;
}

static bool decode_rows(const struct cpu_backend *cpu, struct worker *worker, const struct view *view, int64_t first,
                        int64_t count, float *values, struct error *err)
{
    if (!buffer_reserve(&worker->stored, count * view_row_bytes(view), err) ||
        !view_read(view, first, count, worker->stored.data, err))
        return false;
    view_decode(view, cpu->codec, worker->stored.data, count, values);
    return true;
}

bool cpu_load_vector(struct cpu_backend *cpu, const struct tensor *tensor, int slot, const float **values,
                     struct error *err)
{
    *values = NULL;
    if (!tensor)
        return true;
    assert(slot < (int)COUNT_OF(cpu->vectors));
    struct buffer *vector = &cpu->vectors[slot];
    if (!buffer_reserve(vector, type_bytes(TYPE_F32, shape_size(&tensor->shape)), err))
        return false;
    *values = vector->data;
    return decode_rows(cpu, &cpu->workers[0], &tensor->views[0], 0, tensor->views[0].rows, vector->data, err);
}

static bool look_up(struct backend *backend, const struct view *table, const int32_t *rows, float scale,
                    struct matrix out, struct error *err)
{
    struct cpu_backend *cpu = cpu_of(backend);
    struct first_error failure = FIRST_ERROR(err);
#pragma omp parallel for num_threads(cpu->threads)
    for (int64_t t = 0; t < out.rows; t++) {
        struct error cause;
        float *row = matrix_row(out, t);
        if (!decode_rows(cpu, &cpu->workers[omp_get_thread_num()], table, rows[t], 1, row, &cause))
            first_error_report(&failure, t, &cause);
        else
            for (int64_t i = 0; i < out.columns; i++)
                row[i] *= scale;
    }
    return first_error_none(&failure);
}

static bool normalize(struct backend *backend, const struct norm *norm, struct matrix in, struct matrix out,
                      struct error *err)
{
    struct cpu_backend *cpu = cpu_of(backend);
    const float *gain, *bias;
    if (!cpu_load_vector(cpu, norm->gain, 0, &gain, err) || !cpu_load_vector(cpu, norm->bias, 1, &bias, err))
        return false;
    int64_t width = norm->gain->shape.dims[0];
#pragma omp parallel for
    for (int64_t t = 0; t < in.rows; t++)
        for (int64_t at = 0; at < in.columns; at += width)
            cpu->rows->normalize(matrix_row(in, t) + at, width, gain, bias, norm->centred, norm->epsilon,
                                 matrix_row(out, t) + at);
    return true;
}

static void rotate(struct backend *backend, const struct rotation *rotation, struct matrix heads)
{
#pragma omp parallel for
    for (int64_t t = 0; t < heads.rows; t++)
        cpu_of(backend)->rows->rotate(matrix_row(heads, t), heads.columns, rotation,
                                      matrix_row(rotation->table, rotation->first_position + t % rotation->positions));
}

static bool route(struct backend *backend, const struct hparams *hp, struct matrix logits, const struct tensor *bias,
                  struct choice *chosen, struct error *err)
{
    struct route_rule rule = {hp->router, hp->experts, hp->experts_used};
    const float *biases;
    if (!cpu_load_vector(cpu_of(backend), bias, 0, &biases, err))
        return false;
#pragma omp parallel
    {
        float scratch[ROUTE_SCRATCH(MAX_EXPERTS, MAX_EXPERTS)] = {0};
#pragma omp for
        for (int64_t t = 0; t < logits.rows; t++)
            route_token(&rule, matrix_row(logits, t), biases, scratch, chosen + t * hp->experts_used);
    }
    return true;
}

static void limit(struct backend *backend, float bound, bool soft, struct matrix x)
{
#pragma omp parallel for
    for (int64_t t = 0; t < x.rows; t++)
        cpu_of(backend)->rows->limit(bound, soft, matrix_row(x, t), x.columns);
}

static void activate(struct backend *backend, enum activation activation, struct matrix x, struct matrix up)
{
#pragma omp parallel for
    for (int64_t t = 0; t < x.rows; t++)
        cpu_of(backend)->rows->activate(activation, matrix_row(x, t), up.data ? matrix_row(up, t) : NULL, x.columns);
}

static void add(struct backend *backend, struct matrix from, float scale, struct matrix to)
{
#pragma omp parallel for
    for (int64_t t = 0; t < to.rows; t++)
        cpu_of(backend)->rows->add(matrix_row(from, t), scale, to.columns, matrix_row(to, t));
}

static void mix(struct backend *backend, const struct mixture *mixture, struct matrix from, struct matrix to)
{
#pragma omp parallel for schedule(dynamic, 8)
    for (int64_t t = 0; t < to.rows; t++)
        for (int32_t i = mixture->starts[t]; i < mixture->starts[t + 1]; i++)
            cpu_of(backend)->rows->add(matrix_row(from, mixture->rows[i]), mixture->scale * mixture->weights[i],
                                       to.columns, matrix_row(to, t));
}

static void copy(struct backend *, struct matrix from, struct matrix to)
{
#pragma omp parallel for
    for (int64_t t = 0; t < to.rows; t++)
        memcpy(matrix_row(to, t), matrix_row(from, t), (size_t)to.columns * sizeof *to.data);
}

static void clear(struct backend *, struct matrix matrix)
{
#pragma omp parallel for
    for (int64_t t = 0; t < matrix.rows; t++)
        memset(matrix_row(matrix, t), 0, (size_t)matrix.columns * sizeof *matrix.data);
}

static void round_to_bf16(struct backend *backend, struct matrix matrix)
{
#pragma omp parallel for
    for (int64_t t = 0; t < matrix.rows; t++)
        cpu_of(backend)->rows->round_to_bf16(matrix_row(matrix, t), matrix.columns);
}

static void compact(struct backend *, const int32_t *rows, int64_t count, struct matrix matrix)
{
    for (int64_t t = 0; t < count; t++)
        memmove(matrix_row(matrix, t), matrix_row(matrix, rows[t]), (size_t)matrix.columns * sizeof *matrix.data);
}

static void score(struct backend *backend, const struct logit_tile *tile, const struct logit_tile *reference)
{
#pragma omp parallel for
    for (int64_t t = 0; t < tile->logits.rows; t++)
        cpu_of(backend)->rows->score(tile, reference, t);
}

static void close_backend(struct backend *backend)
{
    struct cpu_backend *cpu = cpu_of(backend);
    for (int i = 0; i < cpu->threads; i++) {
        buffer_free(&cpu->workers[i].stored);
        buffer_free(&cpu->workers[i].scratch);
    }
    for (size_t i = 0; i < COUNT_OF(cpu->vectors); i++)
        buffer_free(&cpu->vectors[i]);
    free(cpu->workers);
    free(cpu);
}

static const struct backend_ops cpu_ops = {
    .reserve = reserve,
    .release = release,
    .upload = upload,
    .download = download,
    .look_up = look_up,
    .normalize = normalize,
    .multiply = cpu_multiply,
    .rotate = rotate,
    .attend = cpu_attend,
    .choose_keys = cpu_choose_keys,
    .delta = cpu_delta,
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
    .add_squares = cpu_add_squares,
    .energies = cpu_energies,
    .combine = cpu_combine,
    .close = close_backend,
};

struct backend *cpu_backend_open(enum isa isa)
{
    struct cpu_backend *cpu = alloc_zeroed(1, sizeof *cpu);
    *cpu = (struct cpu_backend){
        .base.ops = &cpu_ops,
        .codec = codec_for(isa),
        .products = product_kernels_for(isa),
        .attention = attention_kernels_for(isa),
        .delta = delta_kernels_for(isa),
        .rows = row_kernels_for(isa),
        .threads = omp_get_max_threads(),
        .workers = alloc_zeroed((size_t)omp_get_max_threads(), sizeof *cpu->workers),
    };
    return &cpu->base;
}
