/* Products. Weights go up as the file has them, a slab of rows at a time, so no matrix is ever on the device whole. */
#include "engine/cuda/gpu.h"

#include <stdlib.h>

#define TILE_ROWS 64 /* of Marlin's; slabs of other weights are cut likewise, for the tensor cores */
#define TASK_BYTES (MIB / 4)

enum { SLOT_BIAS, SLOT_ROWS, SLOT_GATHERED, SLOT_WEIGHTS };

/* The operand as `type` rounds it. That form is made if it is new. */
static struct matrix prepared_form(struct device *gpu, struct operand *operand, enum type type)
{
    struct matrix values = operand->values;
    type = operand->arithmetic == ARITHMETIC_RUNTIME ? type : TYPE_F32;
    enum rounding rounding = type_traits[type].rounding;
    int index = 0;
    while (index < operand->form_count && type_traits[operand->forms[index].type].rounding != rounding)
        index++;
    struct operand_form *form = &operand->forms[index];
    int64_t words = prepared_words(values.columns);
    struct matrix prepared = {gpu_reserve(gpu, &form->rounded, 4 * values.rows * words), values.rows, words, words};
    if (index == operand->form_count) {
        form->type = type;
        operand->form_count++;
        LAUNCH(gpu, prepare, values.rows, values, prepared, rounding);
    }
    return prepared;
}

static struct matrix gather_inputs(struct device *gpu, struct matrix prepared, const struct product *product)
{
    int64_t count = product->out.rows, first = product_input(product, 0), run = 1;
    while (product->inputs && run < count && product->inputs[run] == first + run)
        run++;
    if (!product->inputs || run == count)
        return matrix_rows(prepared, first, count);
    struct matrix gathered = {gpu_scratch(gpu, SLOT_GATHERED, 4 * count * prepared.stride), count, prepared.columns,
                              prepared.stride};
    const int32_t *rows = gpu_put(gpu, SLOT_ROWS, product->inputs, 4 * count);
    LAUNCH(gpu, copy, count, prepared, gathered, rows);
    return gathered;
}

static bool read_rows(const struct view *view, int64_t first, int64_t count, char *into, struct error *err)
{
    struct first_error failure = FIRST_ERROR(err);
    int64_t row_bytes = view_row_bytes(view), step = round_up(divide_up(TASK_BYTES, row_bytes), 32);
#pragma omp parallel for schedule(dynamic)
    for (int64_t row = 0; row < count; row += step) {
        struct error cause;
        if (!view_read(view, first + row, MIN(step, count - row), into + row * row_bytes, &cause))
            first_error_report(&failure, row, &cause);
    }
    return first_error_none(&failure);
}

static bool multiply_decoded(struct device *gpu, const struct view *view, int64_t first_row, struct matrix inputs,
                             struct matrix out, struct error *err)
{
    int64_t count = out.columns * view->columns;
    uint16_t *halves = gpu_scratch(gpu, SLOT_WEIGHTS, 2 * count);
    struct staged staged = gpu_stage(gpu, type_bytes(view->type, count));
    if (!gpu_ok(gpu, err) || !read_rows(view, first_row, out.columns, staged.host, err))
        return false;
    gpu_send(gpu, staged);
    LAUNCH(gpu, decode, divide_up(count, DECODED_WEIGHTS), view->type, staged.device, halves, count);
    gpu_gemm(gpu, (struct gemm){out.columns, out.rows, view->columns, 1,
                                .a = {halves, view->columns, .transposed = true}, .b = {inputs.data, 2 * inputs.stride},
                                .c = {out.data, out.stride}, .alpha = view->factor != 0 ? view->factor : 1});
    return true;
}

static bool is_marlin(const struct product *product)
{
    const struct view *view = product->weights;
    const struct packed_format *format = view->packed && !view->derive ? &view->packed->format : NULL;
    return format && format->layout == LAYOUT_MARLIN && format->bits == 4 && format->zeros == ZEROS_NONE &&
           view->type == TYPE_GROUP_I8 && view->factor == 0 && type_bytes(format->scale_type, 1) == 2 &&
           product->first_row % TILE_ROWS == 0 && product->out.columns % TILE_ROWS == 0;
}

static bool read_array(struct place place, struct slab slab, char *into, struct error *err)
{
    struct first_error failure = FIRST_ERROR(err);
    int64_t step = divide_up(TASK_BYTES, slab.run);
#pragma omp parallel for schedule(dynamic)
    for (int64_t line = 0; line < slab.lines; line += step) {
        struct error cause;
        struct slab some = {place.offset + slab.offset + line * slab.stride, slab.run, slab.stride,
                            MIN(step, slab.lines - line)};
        if (!file_read_slab(place.file, some, into + line * slab.run, &cause))
            first_error_report(&failure, line, &cause);
    }
    return first_error_none(&failure);
}

static bool multiply_tiles(struct device *gpu, const struct view *view, int64_t first_row, struct matrix inputs,
                           struct matrix out, struct error *err)
{
    const struct packed_matrix *packed = view->packed;
    struct packed_shape shape = {&packed->format, view->rows, view->columns};
    struct slab codes = packed_slab(shape, PACKED_CODES, first_row, out.columns);
    struct slab scales = packed_slab(shape, PACKED_SCALES, first_row, out.columns);
    struct staged staged = gpu_stage(gpu, slab_bytes(codes) + slab_bytes(scales));
    if (!gpu_ok(gpu, err) || !read_array(packed->arrays[PACKED_CODES], codes, staged.host, err) ||
        !read_array(packed->arrays[PACKED_SCALES], scales, (char *)staged.host + slab_bytes(codes), err))
        return false;
    gpu_send(gpu, staged);
    LAUNCH(gpu, marlin, divide_up(out.rows, MARLIN_TOKENS) * (out.columns / TILE_ROWS), inputs, out, staged.device,
           (const uint16_t *)staged.device + slab_bytes(codes) / 2, (int)view->columns,
           (int)MIN(packed->format.group, view->columns), packed->format.scale_type == TYPE_BF16);
    return true;
}

static bool run_product(struct device *gpu, const struct product *product, struct matrix inputs, struct error *err)
{
    const struct view *view = product->weights;
    struct matrix out = product->out;
    bool tiled = is_marlin(product), ok = true;
    int64_t row_bytes = MAX(view_row_bytes(view), 2 * view->columns);
    int64_t step = gpu_fitting(gpu_slab_limit(gpu), row_bytes, INT32_MAX);
    step = step > TILE_ROWS || tiled ? MAX(step - step % TILE_ROWS, TILE_ROWS) : step;
    for (int64_t row = 0; ok && row < out.columns; row += step)
        ok = (tiled ? multiply_tiles : multiply_decoded)(gpu, view, product->first_row + row, inputs,
                                                         matrix_columns(out, row, MIN(step, out.columns - row)), err);
    const float *bias;
    if (!ok || !gpu_load_values(gpu, SLOT_BIAS, product->bias, product->first_bias, out.columns, &bias, err))
        return false;
    LAUNCH(gpu, finish, inputs.rows, inputs, out, bias);
    return true;
}

/* Such as an expert's gate and up, for which one gathering does. */
static bool share_inputs(const struct product *a, const struct product *b)
{
    return a->inputs && a->inputs == b->inputs && a->out.rows == b->out.rows && a->weights->type == b->weights->type;
}

bool gpu_multiply(struct backend *backend, struct operand *input, const struct product *products, int count,
                  struct error *err)
{
    struct device *gpu = gpu_of(backend);
    bool *done = alloc_zeroed((size_t)count, sizeof *done), ok = true;
    for (int first = 0; ok && first < count; first++) {
        if (done[first])
            continue;
        struct matrix prepared = prepared_form(gpu, input, products[first].weights->type);
        struct matrix inputs = gather_inputs(gpu, prepared, &products[first]);
        for (int i = first; ok && i < count; i++)
            if (i == first || share_inputs(&products[first], &products[i])) {
                assert(products[i].weights->columns == input->values.columns);
                done[i] = true;
                ok = gpu_ok(gpu, err) && run_product(gpu, &products[i], inputs, err);
            }
    }
    free(done);
    return ok && gpu_ok(gpu, err);
}
