/* A device's operations against the CPU's. It runs on whichever module is found: the mock, or a real GPU's. */
#include "converters/reader.h"
#include "engine/device.h"
#include "tests/support/fixture.h"
#include "tests/support/logits.h"

#include <math.h>

enum { CPU, DEVICE, SIDES };

static struct device *device;

/* A backend, and what a test has taken of its memory. */
struct side {
    struct backend *backend;
    struct buffer memory[8];
    int count;
};

#define ON(side, name, ...) (side)->backend->ops->name((side)->backend, __VA_ARGS__)

static struct side side_open(int which)
{
    return (struct side){backend_open(which == DEVICE ? device : NULL, isa_best())};
}

/* Row t is 2^(spread * (t % 3 - 1)) times as large as normal values. */
static struct matrix seeded(struct side *side, int64_t rows, int64_t columns, int spread)
{
    struct error err;
    struct matrix matrix;
    uint64_t seed = (uint64_t)side->count + 1;
    float *values = alloc_zeroed((size_t)(rows * columns), sizeof *values);
    for (int64_t i = 0; i < rows * columns; i++)
        values[i] = ldexpf(random_normal(&seed), spread * (int)(i / columns % 3 - 1));
    assert_true(ON(side, reserve, &side->memory[side->count++], rows, columns, &matrix, &err));
    ON(side, upload, values, matrix);
    free(values);
    return matrix;
}

/* Returns the values of `result`. */
static float *side_close(struct side *side, struct matrix result)
{
    struct error err = {0};
    float *values = alloc_zeroed((size_t)(result.rows * result.columns), sizeof *values);
    assert_string_equal(ON(side, download, result, values, &err) ? "" : err.text, "");
    for (int i = 0; i < side->count; i++)
        ON(side, release, &side->memory[i]);
    side->backend->ops->close(side->backend);
    return values;
}

/* Frees both. */
static void expect_rows_near(const char *what, float *values[SIDES], struct matrix shape, double tolerance,
                             int64_t most_strays)
{
    int64_t strays = 0;
    double worst = 0;
    for (int64_t at = 0; at < shape.rows * shape.columns; at += shape.columns) {
        double error = relative_error(values[DEVICE] + at, values[CPU] + at, shape.columns);
        strays += !(error < tolerance);
        worst = error <= worst ? worst : error;
    }
    free(values[DEVICE]);
    free(values[CPU]);
    if (strays > most_strays)
        fail_msg("%s: %" PRId64 " of %" PRId64 " rows differ, by up to %g", what, strays, shape.rows, worst);
}

static void check_product(const struct view *view, int64_t first_row, int64_t tokens, enum arithmetic arithmetic)
{
    int32_t *inputs = alloc_zeroed((size_t)tokens, sizeof *inputs);
    float *values[SIDES];
    struct product product = {view, NULL, first_row, .inputs = inputs};
    for (int64_t t = 0; t < tokens; t++)
        inputs[t] = (int32_t)(t * 7 % 11);
    for (int which = 0; which < SIDES; which++) {
        struct side side = side_open(which);
        struct operand operand = {0};
        struct error err;
        bool within_f16 = arithmetic == ARITHMETIC_RUNTIME && type_traits[view->type].rounding != ROUND_BF16;
        operand_set(&operand, seeded(&side, 11, view->columns, within_f16 ? 10 : 40), arithmetic);
        product.out = seeded(&side, tokens, view->rows - first_row, 0);
        assert_true(ON(&side, multiply, &operand, &product, 1, &err));
        operand_release(side.backend, &operand);
        values[which] = side_close(&side, product.out);
    }
    expect_rows_near(view_type_name(view), values, product.out, 1e-3, 0);
    free(inputs);
}

TEST(products_of_every_type_and_any_scale)
{
    for (enum type type = 0; type < TYPE_COUNT; type++) {
        if (!type_is_decodable(type))
            continue;
        int block = type_traits[type].block;
        struct view view = {type, type == TYPE_NVFP4 ? 0.25F : 0, 137, round_up(300, block) + block};
        uint8_t *bytes = random_weights(type, view.rows * view.columns, 0xFF);
        view.memory = bytes;
        check_product(&view, 2, 7, ARITHMETIC_EXACT);
        check_product(&view, 0, 5, ARITHMETIC_RUNTIME);
        free(bytes);
    }
}

TEST(a_matrix_larger_than_both_pinned_buffers_streams_through_them)
{
    enum { COLUMNS = 1024, PERIOD = 61 };
    int64_t rows = MIN(device_memory(device) / 25, 300 * MIB) / (4 * COLUMNS);
    float *weights = alloc_zeroed((size_t)rows * COLUMNS, sizeof *weights);
    for (int64_t i = 0; i < rows * COLUMNS; i++)
        weights[i] = (float)((i + i / COLUMNS * 5) % PERIOD);
    check_product(&(struct view){TYPE_F32, 0, rows, COLUMNS, .memory = weights}, 0, 3, ARITHMETIC_EXACT);
    free(weights);
}

static void open_model(struct model *model, const char *path)
{
    struct error err = {0};
    bool opened = model_open(model, path, &(struct read_options){READ_MODEL, NULL, &(struct reporter){0}}, &err);
    assert_string_equal(opened ? "" : err.text, "");
}

TEST(tensor_cores_read_marlin_tiles)
{
    static const char *const jobs[] = {"--group-size 32 $TINY", "--group-size -1 $TINY", "--group-size 128 dense"};
    save_model("dense", JSON({"hidden_size" : 512, "intermediate_size" : 256}));
    for (size_t i = 0; i < COUNT_OF(jobs); i++) {
        struct model model = {0};
        expect_ok("ingot-quantize --force %s m MARLIN", jobs[i]);
        open_model(&model, "m");
        const struct view *view = model_weight(&model, T_ATTN_OUT, 1)->views;
        assert_true(!view->derive && view->packed->format.layout == LAYOUT_MARLIN);
        check_product(view, 0, 70, ARITHMETIC_RUNTIME);
        check_product(view, 128, 1, ARITHMETIC_EXACT);
        model_close(&model);
    }
}

static void check_attention(struct attention attention, int64_t length, int shared)
{
    enum { HEADS = 6 };
    float *values[SIDES];
    for (int which = 0; which < SIDES; which++) {
        struct side side = side_open(which);
        struct error err;
        attention.out = attention.queries =
            seeded(&side, attention.chunks * (length - attention.first_query), HEADS * attention.head_size, 0);
        attention.keys = seeded(&side, attention.chunks * length, shared * attention.head_size, 0);
        attention.values = seeded(&side, attention.chunks * length, shared * attention.head_size, 0);
        assert_true(ON(&side, attend, &attention, &err));
        values[which] = side_close(&side, attention.out);
    }
    expect_rows_near("attention", values, attention.out, 2e-3, 0);
}

TEST(attention_over_several_blocks_and_batches)
{
    check_attention((struct attention){.chunks = 1, .head_size = 2, .scale = 0.7F}, 1, 6);
    check_attention((struct attention){.chunks = 5, .head_size = 22, .scale = 0.3F}, 531, 2);
    check_attention((struct attention){.chunks = 2, .first_query = 66, .head_size = 16, .scale = 0.3F}, 400, 1);
    check_attention((struct attention){.chunks = 2, .head_size = 8, .window = 53, .scale = 1, .cap = 2, .alibi = 8},
                    300, 3);
}

/* Near ties may fall either way. */
TEST(the_indexer_chooses_the_same_keys)
{
    enum { CHUNKS = 2, LENGTH = 300, HEADS = 3, SIZE = 16, TOP = 40 };
    float *masks[SIDES];
    struct key_mask mask;
    for (int which = 0; which < SIDES; which++) {
        struct side side = side_open(which);
        struct error err;
        struct key_choice choice = {.chunks = CHUNKS, .top = TOP};
        choice.queries = seeded(&side, CHUNKS * LENGTH, HEADS * SIZE, 0);
        choice.keys = seeded(&side, CHUNKS * LENGTH, SIZE, 0);
        choice.weights = seeded(&side, CHUNKS * LENGTH, HEADS, 0);
        mask = (struct key_mask){0};
        assert_true(ON(&side, choose_keys, &choice, &mask, &err));
        side.memory[side.count++] = mask.bits;
        masks[which] = side_close(&side, (struct matrix){mask.bits.data, CHUNKS * LENGTH, mask.words, mask.words});
    }
    int differing = 0;
    for (int64_t row = 0; row < CHUNKS * LENGTH; row++) {
        int count = 0;
        for (int64_t i = row * mask.words; i < (row + 1) * mask.words; i++) {
            uint32_t words[SIDES];
            memcpy(&words[CPU], masks[CPU] + i, 4);
            memcpy(&words[DEVICE], masks[DEVICE] + i, 4);
            count += __builtin_popcount(words[DEVICE]);
            differing += __builtin_popcount(words[CPU] ^ words[DEVICE]);
        }
        assert_int_equal(count, MIN(row % LENGTH + 1, TOP));
    }
    assert_in_range(differing, 0, 4);
    free(masks[DEVICE]);
    free(masks[CPU]);
}

TEST(crossed_sums_are_those_of_the_weighted_rows)
{
    enum { TOKENS = 77, LEFT = 40, RIGHT = 24 };
    struct side side = side_open(DEVICE);
    struct matrix rows = seeded(&side, TOKENS, LEFT + RIGHT, 0), sums = seeded(&side, LEFT, RIGHT, 0);
    struct weighted_row left[TOKENS], right[TOKENS];
    float host[TOKENS][LEFT + RIGHT], *values[SIDES] = {alloc_zeroed((size_t)LEFT * RIGHT, sizeof(float))};
    struct error err;
    assert_true(ON(&side, download, rows, host[0], &err) && ON(&side, download, sums, values[CPU], &err));
    for (int t = 0; t < TOKENS; t++) {
        left[t] = (struct weighted_row){matrix_row(rows, t), NULL, (float)t};
        right[t] = (struct weighted_row){matrix_row(rows, t) + LEFT, matrix_row(rows, 0), 0.5F};
        for (int i = 0; i < LEFT * RIGHT; i++)
            values[CPU][i] += (float)t * host[t][i / RIGHT] * 0.5F * (host[t][LEFT + i % RIGHT] - host[0][i % RIGHT]);
    }
    ON(&side, add_crossed, (struct samples){left, TOKENS, LEFT}, (struct samples){right, TOKENS, RIGHT}, sums);
    values[DEVICE] = side_close(&side, sums);
    expect_rows_near("crossed sums", values, sums, 1e-2, 0);
}

/* Near ties may fall either way, so the device's choices of experts are counted and then replaced by the CPU's. */
static struct {
    const struct backend_ops *own;
    struct choice choices[8192];
    int64_t count, differing;
} routes;

static bool route_alike(struct backend *backend, const struct hparams *hp, struct matrix logits,
                        const struct tensor *bias, struct choice *chosen, struct error *err)
{
    bool ok = routes.own->route(backend, hp, logits, bias, chosen, err);
    for (struct choice *end = chosen + logits.rows * hp->experts_used; chosen < end; chosen++) {
        struct choice *recorded = &routes.choices[routes.count++];
        if (!backend->on_device)
            *recorded = *chosen;
        routes.differing += chosen->expert != recorded->expert || fabsf(chosen->weight - recorded->weight) > 0.02F;
        *chosen = *recorded;
    }
    return ok;
}

static void check_model(const char *name, const char *path, enum latent_form form)
{
    enum { LENGTH = 90 };
    struct model model = {0};
    struct error err = {0};
    float *logits[SIDES];
    int32_t ids[LENGTH];
    open_model(&model, path);
    assert_in_range(LENGTH * model.hp.layers * model.hp.experts_used, 0, COUNT_OF(routes.choices));
    for (int i = 0; i < LENGTH; i++)
        ids[i] = (i * i * 7 + i * 31 + 5) % model.hp.vocab;
    for (int which = 0; which < SIDES; which++) {
        struct backend *backend = side_open(which).backend;
        struct backend_ops ops = *(routes.own = backend->ops);
        ops.route = route_alike;
        backend->ops = &ops;
        routes.count = routes.differing = 0;
        logits[which] = all_logits(&model, backend, ARITHMETIC_EXACT, form, ids, LENGTH, &err);
        if (which == DEVICE) /* the CPU's is gone */
            backend->ops = routes.own;
        assert_string_equal(logits[which] ? "" : err.text, "");
    }
    assert_in_range(routes.differing, 0, routes.count / 20);
    expect_rows_near(name, logits, (struct matrix){NULL, LENGTH, model.hp.vocab}, 0.05,
                     model.hp.latent.index_top ? LENGTH / 5 : 0);
    assert_string_equal(device_check(device, isa_best(), &model, ARITHMETIC_RUNTIME, ids, LENGTH, &err) ? "" : err.text,
                        "");
    model_close(&model);
}

TEST(every_architecture_gives_the_cpu_s_logits)
{
    char *folder = path_join(getenv("TINY"), "../logits");
    struct name_list files = folder_list(folder, ".json");
    for (int i = 0; i < files.count; i++) {
        json_decref(save_recorded(files.names[i]));
        expect_ok("ingot-quantize --force m m.gguf Q8_0");
        check_model(files.names[i], "m", LATENT_EXPANDED);
        check_model(files.names[i], "m.gguf", LATENT_ABSORBED);
    }
    name_list_free(&files);
    free(folder);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(products_of_every_type_and_any_scale),
        cmocka_unit_test(a_matrix_larger_than_both_pinned_buffers_streams_through_them),
        scratch_test(tensor_cores_read_marlin_tiles),
        cmocka_unit_test(attention_over_several_blocks_and_batches),
        cmocka_unit_test(the_indexer_chooses_the_same_keys),
        cmocka_unit_test(crossed_sums_are_those_of_the_weighted_rows),
        scratch_test(every_architecture_gives_the_cpu_s_logits),
    };
    struct error err;
    if (!device_open(&device, &err)) {
        print_error("%s\n", err.text);
        return 1;
    }
    int failures = cmocka_run_group_tests_name(device_name(device), tests, NULL, NULL);
    device_close(device);
    return failures;
}
