/* The CPU backend's products and attention against plain loops, on every instruction set. */
#include "common/half.h"
#include "engine/backend.h"
#include "formats/layout/codec.h"
#include "tests/support/fixture.h"

#include <math.h>

static struct matrix dense(int64_t rows, int64_t columns, uint64_t seed)
{
    struct matrix matrix = {alloc_zeroed((size_t)(rows * columns), sizeof(float)), rows, columns, columns};
    for (int64_t i = 0; seed && i < rows * columns; i++)
        matrix.data[i] = random_normal(&seed);
    return matrix;
}

/* What llama.cpp does to an input row. */
static void round_as_runtime(enum rounding rounding, float *row, int64_t count)
{
    int span = rounding == ROUND_INT8_PER_32      ? 32
               : rounding == ROUND_INT8_PER_256   ? 256
               : rounding == ROUND_INT8_PER_TOKEN ? (int)count
                                                  : 1;
    for (float *x = row; x < row + count; x += span) {
        float scale = 0;
        for (int i = 0; i < span; i++)
            scale = fmaxf(scale, fabsf(x[i]) * (1.0F / 127));
        for (int i = 0; span > 1 && i < span; i++)
            x[i] = rintf(x[i] * (1 / scale)) * (rounding == ROUND_INT8_PER_32 ? f16_widen(f16_narrow(scale)) : scale);
        if (rounding == ROUND_F16 || rounding == ROUND_BF16)
            *x = rounding == ROUND_F16 ? f16_widen(f16_narrow(*x)) : bf16_widen(bf16_narrow(*x));
    }
}

static void plain_product(const struct product *product, struct matrix input, enum rounding rounding, float *expected)
{
    const struct view *view = product->weights;
    struct matrix weights = dense(view->rows, view->columns, 0), row = dense(1, view->columns, 0);
    codec_for(ISA_PLAIN)->decode(view->type, view->memory, view->rows * view->columns, weights.data);
    for (int64_t t = 0; t < product->out.rows; t++) {
        memcpy(row.data, matrix_row(input, product->inputs[t]), (size_t)row.columns * sizeof(float));
        round_as_runtime(rounding, row.data, row.columns);
        for (int64_t j = 0; j < product->out.columns; j++) {
            double sum = 0;
            for (int64_t k = 0; k < row.columns; k++)
                sum += (double)matrix_row(weights, product->first_row + j)[k] * row.data[k];
            *expected++ = (float)sum;
        }
    }
    free(row.data);
    free(weights.data);
}

static void check_product(enum type type, int64_t rows, int64_t columns, int fill)
{
    static const int32_t inputs[] = {4, 0, 1, 7, 2, 2, 3};
    uint8_t *bytes = random_weights(type, (rows + 2) * columns, fill);
    struct view view = {.memory = bytes, .type = type, .rows = rows + 2, .columns = columns};
    struct matrix input = dense(8, columns, 3), expected = dense(COUNT_OF(inputs), rows, 0);
    struct product product = {&view, NULL, 2, dense(COUNT_OF(inputs), rows, 0), inputs};
    for (int64_t k = 0; k < columns; k++) { /* these drive integer sums as far as they go */
        matrix_row(input, 0)[k] = 1;
        matrix_row(input, 1)[k] = -1;
    }

    for (enum arithmetic arithmetic = ARITHMETIC_EXACT; arithmetic <= ARITHMETIC_RUNTIME; arithmetic++) {
        plain_product(&product, input, arithmetic == ARITHMETIC_EXACT ? ROUND_NONE : type_traits[type].rounding,
                      expected.data);
        for (enum isa isa = 0; isa <= isa_best(); isa++) {
            struct backend *backend = cpu_backend_open(isa);
            struct operand operand = {0};
            struct error err;
            operand_set(&operand, input, arithmetic);
            assert_true(backend->ops->multiply(backend, &operand, &product, 1, &err));
            double error = relative_error(product.out.data, expected.data, expected.rows * rows);
            if (!(error < 1e-5))
                fail_msg("%s on %s, arithmetic %d: error %g", type_name(type), isa_name(isa), arithmetic, error);
            backend->ops->release(backend, &operand.forms[0].rounded);
            backend->ops->close(backend);
        }
    }
    free(product.out.data);
    free(expected.data);
    free(input.data);
    free(bytes);
}

TEST(products_of_every_type)
{
    for (enum type type = 0; type < TYPE_COUNT; type++)
        if (type_is_decodable(type)) {
            int block = type_traits[type].block;
            check_product(type, 19, 2048 + block, 0xFF);      /* more than one slab of columns, the last one short */
            check_product(type, 135, round_up(70, block), 0); /* likewise for blocks of rows */
        }
}

static void plain_attention(const struct attention *a, int64_t row, int64_t head, float *out)
{
    int64_t per_chunk = a->queries.rows / a->chunks, first_key = row / per_chunk * (a->keys.rows / a->chunks);
    int64_t position = a->first_query + row % per_chunk;
    int64_t shared = head / (a->queries.columns / a->keys.columns) * a->head_size;
    double total = 0, sums[MAX_HEAD_SIZE] = {0};
    for (int64_t key = a->window ? MAX(position - a->window + 1, 0) : 0; key <= position; key++) {
        double score = 0;
        for (int i = 0; i < a->head_size; i++)
            score +=
                matrix_row(a->queries, row)[head * a->head_size + i] * matrix_row(a->keys, first_key + key)[shared + i];
        total += exp(score * a->scale);
        for (int i = 0; i < a->head_size; i++)
            sums[i] += exp(score * a->scale) * matrix_row(a->values, first_key + key)[shared + i];
    }
    for (int i = 0; i < a->head_size; i++)
        out[i] = (float)(sums[i] / total);
}

static void check_attention(int head_size, int64_t length, int64_t first_query, int window)
{
    enum { CHUNKS = 2, HEADS = 4 };
    int64_t rows = CHUNKS * (length - first_query), width = (int64_t)HEADS * head_size;
    struct matrix queries = dense(rows, width, 1), expected = dense(rows, width, 0);
    struct attention attention = {
        queries,
        dense(CHUNKS * length, width / 2, 2),
        dense(CHUNKS * length, width / 2, 3),
        CHUNKS,
        first_query,
        head_size,
        window,
        0.7F,
    };
    for (int64_t i = 0; i < rows * HEADS; i++)
        plain_attention(&attention, i / HEADS, i % HEADS, expected.data + i * head_size);

    for (enum isa isa = 0; isa <= isa_best(); isa++) {
        struct backend *backend = cpu_backend_open(isa);
        struct error err;
        attention.out = attention.queries = dense(rows, width, 1);
        assert_true(backend->ops->attend(backend, &attention, &err));
        assert_true(relative_error(attention.queries.data, expected.data, rows * width) < 1e-5);
        free(attention.queries.data);
        backend->ops->close(backend);
    }
    free(attention.values.data);
    free(attention.keys.data);
    free(expected.data);
    free(queries.data);
}

TEST(attention_of_odd_shapes)
{
    check_attention(2, 1, 0, 0);
    check_attention(22, 131, 0, 0);
    check_attention(16, 131, 66, 0);
    check_attention(16, 131, 0, 1);
    check_attention(16, 160, 9, 53);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(products_of_every_type),
        cmocka_unit_test(attention_of_odd_shapes),
    };
    return cmocka_run_group_tests_name("backend", tests, NULL, NULL);
}
