/* Packed checkpoints as sources. The packers here follow the formats' formulas, and share no code with the product. */
#include "tests/support/fixture.h"

#include "common/half.h"

#include <math.h>
#include <stdio.h>

#define MODULE "model.layers.0.self_attn.q_proj"
#define WEIGHT "blk.0.attn_q.weight"

enum { N = FIXTURE_WIDTH, K = FIXTURE_WIDTH, GROUP = 32, G = K / GROUP };
enum form { COMPRESSED, GPTQ_V1, GPTQ_V2, AWQ, MARLIN };

struct integers {
    int bits;
    bool symmetric, reordered;
    float scale;
};

static float *add_part(struct fixture *fixture, const char *suffix, const char *dtype, int rows, int columns)
{
    char name[128];
    snprintf(name, sizeof name, MODULE ".%s", suffix);
    struct fixture_tensor *tensor = fixture_add(fixture, name, shape_of(rows == 1 ? 1 : 2, columns, rows, 1));
    tensor->dtype = dtype;
    return memset(tensor->values, 0, sizeof(float) * rows * columns);
}

static void put(float *words, int word, int shift, uint32_t value)
{
    words[word] = float_from_bits(float_bits(words[word]) + (value << shift));
}

static int code_at(struct integers q, int n, int k)
{
    return (n * 37 + k * 11 + n * k / 3) % (1 << q.bits);
}

static int zero_at(struct integers q, int n, int g)
{
    return q.symmetric ? 1 << (q.bits - 1) : (n * 5 + g * 3) % (1 << q.bits);
}

static float scale_at(struct integers q, int n, int g)
{
    return q.scale * (float)(9 + (n + 3 * g) % 7);
}

static int group_at(struct integers q, int k)
{
    return q.reordered ? k % G : k / GROUP;
}

static void add_codes(struct fixture *fixture, enum form form, struct integers q)
{
    int b = q.bits, p = 32 / b;
    float *words = form == COMPRESSED ? add_part(fixture, "weight_packed", "I32", N, K / p)
                   : form == AWQ      ? add_part(fixture, "qweight", "I32", K, N / p)
                   : form == MARLIN   ? add_part(fixture, "B", "I32", K / 16, 2 * N)
                                      : add_part(fixture, "qweight", "I32", K / p, N);
    for (int i = 0; i < N * K; i++) {
        int n = i / K, k = i % K;
        const int places[][2] = {
            [COMPRESSED] = {n * (K / p) + k / p, b * (k % p)},
            [GPTQ_V1] = {k / p * N + n, b * (k % p)},
            [GPTQ_V2] = {k / p * N + n, b * (k % p)},
            [AWQ] = {k * (N / 8) + n / 8, 16 * (n % 2) + 4 * (n / 2 % 4)},
            [MARLIN] = {2 * N * (k / 16) + 16 * (n % 8) + 4 * (k / 2 % 4) + n / 16,
                        16 * (k % 2) + 8 * (n / 8 % 2) + 4 * (k / 8 % 2)},
        };
        put(words, places[form][0], places[form][1], (uint32_t)code_at(q, n, k));
    }
}

static void add_zeros(struct fixture *fixture, enum form form, struct integers q)
{
    int b = q.bits, p = 32 / b;
    float *words = form == COMPRESSED ? add_part(fixture, "weight_zero_point", "I32", N / p, G)
                                      : add_part(fixture, "qzeros", "I32", G, N / p);
    for (int n = 0; n < N; n++)
        for (int g = 0; g < G; g++)
            put(words, form == COMPRESSED ? n / p * G + g : g * (N / p) + n / p,
                form == AWQ ? 16 * (n % 2) + 4 * (n / 2 % 4) : b * (n % p),
                (uint32_t)(zero_at(q, n, g) - (form == GPTQ_V1)));
}

/* Saves the weights in floats as "floats", and returns them packed. */
static struct fixture packed_fixture(enum form form, struct integers q)
{
    static const char *const methods[] = {"compressed-tensors", "gptq", "gptq", "awq", "ingot-marlin"};
    struct fixture fixture = fixture_new("{}");
    struct fixture_tensor *weight = fixture_find(&fixture, MODULE ".weight");
    weight->dtype = "F32";
    for (int i = 0; i < N * K; i++) {
        int n = i / K, g = group_at(q, i % K);
        weight->values[i] = (float)(code_at(q, n, i % K) - zero_at(q, n, g)) * scale_at(q, n, g);
    }
    fixture_save(&fixture, "floats", 1);

    fixture = fixture_new("{}");
    fixture_remove(&fixture, MODULE ".weight");
    json_object_set_new(fixture.config, "quantization_config",
                        json_pack("{ss si sb sb ss so}", "quant_method", methods[form], "group_size", GROUP, "sym",
                                  q.symmetric, "desc_act", q.reordered, "checkpoint_format",
                                  form == GPTQ_V2 ? "gptq_v2" : "gptq", "version",
                                  form == MARLIN ? json_integer(1) : json_string("GEMM")));
    add_codes(&fixture, form, q);
    float *scales = form == COMPRESSED ? add_part(&fixture, "weight_scale", "BF16", N, G)
                                       : add_part(&fixture, form == MARLIN ? "s" : "scales", "F16", G, N);
    for (int n = 0; n < N; n++)
        for (int g = 0; g < G; g++)
            scales[form == COMPRESSED ? n * G + g : g * N + (form == MARLIN ? n % 8 * 8 + n / 8 : n)] =
                scale_at(q, n, g);
    if (!q.symmetric || form == GPTQ_V1)
        add_zeros(&fixture, form, q);
    if (form == GPTQ_V1 || form == GPTQ_V2) {
        float *groups = add_part(&fixture, "g_idx", "I32", 1, K);
        for (int k = 0; k < K; k++)
            put(groups, k, 0, (uint32_t)group_at(q, k));
        add_part(&fixture, "bias", "F16", 1, N);
    }
    return fixture;
}

static void save_packed(enum form form, struct integers q)
{
    struct fixture fixture = packed_fixture(form, q);
    fixture_save(&fixture, "m", 2);
}

static void expect_lossless(const char *model)
{
    expect_ok("ingot-inspect %s --against floats --json", model);
    assert_true(last_number("worst_error") == 0);
}

TEST(integer_formats_keep_their_codes_in_a_gguf)
{
    static const struct {
        enum form form;
        struct integers q;
        const char *type;
    } cases[] = {
        {COMPRESSED, {4, true}, "Q4_0"}, {COMPRESSED, {8, true}, "Q8_0"}, {COMPRESSED, {4, false}, "Q5_0"},
        {GPTQ_V1, {4, true}, "Q4_0"},    {GPTQ_V1, {4, false}, "Q5_0"},   {GPTQ_V2, {4, false}, "Q5_0"},
        {GPTQ_V1, {8, true}, "Q8_0"},    {AWQ, {4, false}, "Q5_0"},       {MARLIN, {4, true}, "Q4_0"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct integers q = cases[i].q;
        q.scale = 0x1p-10F;
        save_packed(cases[i].form, q);
        expect_lossless("m");
        expect(0, "keep their codes", "ingot-quantize --force --exact --json m m.gguf COPY");
        assert_string_equal(last_tensor_text(WEIGHT, "type"), cases[i].type);
        assert_string_equal(last_tensor_text(WEIGHT, "action"), "repack");
        expect_lossless("m.gguf");
        expect_ok("ingot-convert --force m auto.gguf && cmp m.gguf auto.gguf");
    }
}

TEST(what_no_block_holds_is_requantized_with_a_reason)
{
    save_packed(GPTQ_V1, (struct integers){4, false, true, .scale = 0x1.08p-10F});
    expect_lossless("m");
    expect(0, "such as " WEIGHT ", are quantized again: act-order", "ingot-quantize m m.gguf Q4_0");
    expect_refusal("BF16 cannot hold all the values", "ingot-quantize --exact m out COPY");
    expect_ok("ingot-quantize --exact m f32.gguf F32");
    expect_lossless("f32.gguf");

    save_packed(GPTQ_V2, (struct integers){8, false, .scale = 0x1p-12F});
    expect_lossless("m");
    expect(0, "they need 9 bits", "ingot-quantize --force m m.gguf Q8_0");
    save_packed(AWQ, (struct integers){4, false, .scale = 0x1p-10F});
    expect(0, "too few levels", "ingot-quantize --force m m.gguf Q4_0");
    expect_refusal("needs new rounding, since the output has too few levels",
                   "ingot-quantize --exact --tensor-type attn_q=q4_0 m out COPY");
}

TEST(a_scale_that_f16_lacks_is_reported)
{
    save_packed(COMPRESSED, (struct integers){4, true, .scale = 0x1p-26F});
    expect(0, "groups kept their codes, but their scales were rounded", "ingot-quantize m m.gguf COPY");
    expect_refusal(WEIGHT ": --exact: Q4_0 cannot hold all the scales", "ingot-quantize --exact m out COPY");
}

/* The last blocks have 16 rows and 32 columns, though halves would have as many scales. */
static struct fixture fp8_fixture(void)
{
    struct fixture floats = fixture_new("{}");
    struct fixture fixture =
        fixture_new(JSON({"quantization_config" : {"quant_method" : "fp8", "weight_block_size" : [ 48, 32 ]}}));
    fixture_remove(&fixture, MODULE ".weight");
    uint8_t *codes = (uint8_t *)add_part(&fixture, "weight", "F8_E4M3", N, K);
    float *scales = add_part(&fixture, "weight_scale_inv", "F32", 2, 2),
          *values = fixture_find(&floats, MODULE ".weight")->values;
    add_part(&fixture, "input_scale", "F32", 1, 1);
    for (int i = 0; i < N * K; i++) {
        int block = i / K / 48 * 2 + i % K / 32, exponent = 1 + i % 13, mantissa = i / 5 % 8;
        scales[block] = ldexpf(1, -8 - block);
        codes[i] = (uint8_t)((i % 3 == 0) << 7 | exponent << 3 | mantissa);
        values[i] = ldexpf((float)(8 + mantissa), exponent - 10) * scales[block] * (i % 3 == 0 ? -1.0F : 1.0F);
    }
    fixture_save(&floats, "floats", 1);
    return fixture;
}

TEST(fp8_has_edge_blocks_and_needs_its_scales)
{
    struct fixture fixture = fp8_fixture();
    fixture_save(&fixture, "m", 1);
    expect_lossless("m");
    expect_ok("ingot-quantize --exact m m.gguf COPY"); /* these scales are powers of two */
    expect_lossless("m.gguf");
    expect_ok("ingot-convert --json --fp8-as-q8 m q8.gguf");
    assert_string_equal(last_tensor_text(WEIGHT, "type"), "Q8_0");
    expect_ok("ingot-perplexity -m m --reference floats -f $SAMPLE -c 64 --chunks 2 --max-kld 1e-4");

    fixture = fp8_fixture();
    fixture_remove(&fixture, MODULE ".weight_scale_inv");
    fixture_save(&fixture, "m", 1);
    expect_refusal("its scales, " MODULE ".weight_scale_inv, are missing", "ingot-convert m out");
    fixture = fp8_fixture();
    patch(fixture.config, JSON({"quantization_config" : {"quant_method" : "fp8"}}));
    fixture_save(&fixture, "m", 1);
    expect_refusal("fits no block or group size", "ingot-convert m out");
    fixture = fp8_fixture();
    ((uint8_t *)fixture_find(&fixture, MODULE ".weight")->values)[7] = 0x7F;
    fixture_save(&fixture, "m", 1);
    expect_refusal("row 0, column 7: the weight is NaN", "ingot-convert m out");
}

static void expect_scheme_refused(enum form form, bool reordered, const char *changes, const char *expected)
{
    struct fixture fixture = packed_fixture(form, (struct integers){4, form == MARLIN, reordered, .scale = 1});
    patch(json_object_get(fixture.config, "quantization_config"), changes);
    fixture_save(&fixture, "m", 1);
    expect_refusal(expected, "ingot-convert m out");
}

TEST(packings_that_would_be_misread_are_refused)
{
    expect_scheme_refused(AWQ, false, JSON({"version" : "gemv"}), "AWQ's 'gemv' layout");
    expect_scheme_refused(AWQ, false, JSON({"quant_method" : "gptq"}), "is not a matrix of 64x64 in GPTQ");
    expect_scheme_refused(GPTQ_V1, true, JSON({"desc_act" : false}), "the config has no desc_act");
    expect_scheme_refused(GPTQ_V1, false, JSON({"checkpoint_format" : "bitblas"}), "'bitblas' format");
    expect_scheme_refused(COMPRESSED, false, JSON({"transform_config" : {"config_groups" : {}}}), "transform_config");
    expect_scheme_refused(MARLIN, false, JSON({"version" : 2}), "is not of version 1");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scratch_test(integer_formats_keep_their_codes_in_a_gguf),
        scratch_test(what_no_block_holds_is_requantized_with_a_reason),
        scratch_test(a_scale_that_f16_lacks_is_reported),
        scratch_test(fp8_has_edge_blocks_and_needs_its_scales),
        scratch_test(packings_that_would_be_misread_are_refused),
    };
    return cmocka_run_group_tests_name("packed input", tests, NULL, NULL);
}
