/* ingot-quantize --fold-scales, and what outputs record of folding and calibration. */
#include "tests/support/fixture.h"

#define WIDE JSON("hidden_size" : 128, "intermediate_size" : 256)
#define DENSE "{" WIDE "}"
#define EXPERTS \
    "{" WIDE JSON(, "architectures" : ["MixtralForCausalLM"], "num_local_experts" : 3, "num_experts_per_tok" : 3) "}"
#define SHORT "-f $SAMPLE -c 64 --chunks 4"
#define FOLD "ingot-quantize --force --fold-scales --imatrix i.gguf"
#define PLAIN "ingot-quantize --force --imatrix i.gguf"
#define FOLDED "quantize.folded_scales"
#define TOKENS "quantize.calibration.tokens"

/* Makes every eighth channel loud and its weights small, which changes no result. A fold can even that out. */
static void make_uneven(struct fixture *fixture)
{
    for (struct fixture_tensor *tensor = fixture->tensors; tensor < fixture->tensors + fixture->count; tensor++) {
        const char *name = tensor->name;
        int64_t columns = tensor->shape.dims[0];
        bool makes = strstr(name, "up_proj") || strstr(name, "w3"), is_gain = strstr(name, "layernorm");
        bool reads = strstr(name, "layers.") && !is_gain && !strstr(name, "o_proj");
        for (int64_t i = 0; i < shape_size(&tensor->shape); i++) {
            tensor->values[i] *= (makes && i / columns % 8 == 0) || (is_gain && i % 8 == 0) ? 16 : 1;
            tensor->values[i] /= reads && i % 8 == 0 ? 16 : 1;
        }
    }
}

/* Saves "m" and its importance matrix. */
static void save_uneven(const char *settings)
{
    struct fixture fixture = fixture_new(settings);
    make_uneven(&fixture);
    fixture_save(&fixture, "m", 1);
    expect_ok("ingot-imatrix -m m -o i.gguf " SHORT);
}

static double divergence(const char *model)
{
    expect_ok("ingot-perplexity --json --arithmetic exact -m %s --reference m " SHORT, model);
    return last_number("kld_mean");
}

static double tensor_error(const char *model, const char *name)
{
    size_t i;
    json_t *tensor;
    expect_ok("ingot-inspect --json %s --against m", model);
    json_array_foreach (json_object_get(last_json(), "tensors"), i, tensor)
        if (strcmp(json_text(tensor, "name"), name) == 0)
            return json_number_value(json_object_get(tensor, "error"));
    fail_msg("%s has no %s", model, name);
    return 0;
}

TEST(folding_lowers_the_loss_of_every_kind_of_model_file)
{
    static const char *const types[][2] = {{"Q4_0", "gguf"}, {"W4A16", "w4"}, {"W8A16", "w8"}, {"MARLIN", "marlin"}};
    save_uneven(DENSE);
    for (size_t i = 0; i < COUNT_OF(types); i++) {
        const char *type = types[i][0], *out = types[i][1];
        expect_ok(PLAIN " m %s %s", out, type);
        double plain = divergence(out);
        expect(0, "scales are folded in", FOLD " m %s %s", out, type);
        assert_true(divergence(out) < 0.5 * plain);
        assert_true(tensor_error(out, "blk.1.ffn_norm.weight") > 0.3);
        expect_key(out, FOLDED, "true");
        expect(0, "The model is folded", "ingot-inspect %s --against m", out);
    }
    expect_ok(FOLD " --threads 1 m one Q4_0 && " FOLD " --threads 3 m three Q4_0 && cmp one three");
}

TEST(a_router_in_16_bits_follows_its_norm)
{
    save_uneven(EXPERTS);
    expect_ok(FOLD " m folded W8A16");
    assert_true(tensor_error("folded", "blk.0.ffn_gate_inp.weight") > 0.1);
    assert_true(divergence("folded") < 1e-3);
}

TEST(outputs_for_ktransformers_fold_only_inside_experts)
{
    save_uneven(EXPERTS);
    expect_ok(PLAIN " m plain AMXINT4");
    expect(0, "at 6 of 6 places", FOLD " m folded AMXINT4");
    assert_true(divergence("m --experts folded") < divergence("m --experts plain"));
    assert_true(tensor_error("m --experts folded", "blk.0.ffn_down_exps.weight") > 0.3);
    expect(0, "The model is folded", "ingot-inspect m --experts folded --against m");

    expect(0, "of 6 places", FOLD " --runtime ktransformers m kt.gguf Q4_0");
    assert_true(tensor_error("kt.gguf", "blk.0.ffn_norm.weight") == 0);
}

TEST(without_an_imatrix_the_folded_model_is_calibrated)
{
    save_uneven(DENSE);
    expect(0, "Would calibrate", "ingot-quantize --fold-scales --dry-run m out Q4_0");
    expect_no_output();
    expect_ok("ingot-quantize --calibrate $SAMPLE -c 64 --chunks 8 m plain.gguf Q4_0");
    expect(0, "calibrated on 512 tokens", "ingot-inspect plain.gguf --against m");
    assert_false(last_printed("folded"));

    expect_ok("ingot-quantize --fold-scales --calibrate $SAMPLE -c 64 --chunks 8 m folded.gguf Q4_0");
    assert_true(divergence("folded.gguf") < 0.5 * divergence("plain.gguf"));
    expect_ok("ingot-quantize --fold-scales -c 64 --chunks 8 --target-bpw 5 m sized.gguf");
    expect_key("sized.gguf", FOLDED, "true");

    expect_ok("ingot-quantize --fold-scales -c 64 --chunks 8 m folder/ W4A16 && ingot-quantize folder again.gguf COPY");
    expect_key("again.gguf", TOKENS, "512");
    expect_key("again.gguf", FOLDED, "true");
}

TEST(weights_near_the_limit_of_f16_stay_below_it)
{
    struct fixture fixture = fixture_new(DENSE);
    make_uneven(&fixture);
    fixture_find(&fixture, "model.layers.1.mlp.gate_proj.weight")->values[128 + 8] = 49152;
    fixture_save(&fixture, "m", 1);
    expect(0, "scales are folded in", "ingot-imatrix -m m -o i.gguf " SHORT " && " FOLD " m folded.gguf Q8_0");
    assert_true(tensor_error("folded.gguf", "blk.1.ffn_norm.weight") > 0.1);
}

TEST(codes_that_would_be_copied_are_kept)
{
    save_uneven(DENSE);
    expect_ok("ingot-quantize m packed W4A16 && ingot-quantize --pure --tensor-type ffn=f16 m half.gguf Q4_0");
    expect_refusal("whose codes the output keeps", FOLD " packed out W4A16");
    expect(0, "4 folds are left out", FOLD " --pure half.gguf folded.gguf Q4_0");
    assert_true(tensor_error("folded.gguf", "blk.0.attn_q.weight") == tensor_error("half.gguf", "blk.0.attn_q.weight"));
    assert_true(tensor_error("folded.gguf", "blk.0.ffn_norm.weight") > 0.3);
}

TEST(what_cannot_be_folded_is_refused)
{
    save_uneven(DENSE);
    expect_usage("--fold-scales needs an output that is rounded", FOLD " --exact m out Q8_0");
    expect_usage("--fold-scales needs an output that is rounded", "ingot-quantize --fold-scales m out FP8");
    expect_usage("--fold-scales needs an output that is rounded", FOLD " m out F16");
    expect_refusal("no fold of llama", "ingot-quantize --fold-scales --tensor-type blk=f16 m out Q4_0");
}

TEST(a_folded_model_takes_no_adapter)
{
    struct fixture adapter = {json_object(), json_object()};
    fixture_add(&adapter, "base_model.model.model.layers.1.self_attn.q_proj.lora_A.weight", shape_of(2, 128, 2, 1));
    fixture_add(&adapter, "base_model.model.model.layers.1.self_attn.q_proj.lora_B.weight", shape_of(2, 2, 128, 1));
    patch(adapter.config, JSON({"peft_type" : "LORA", "lora_alpha" : 1}));
    fixture_save(&adapter, "adapter", 1);
    expect_ok("cd adapter && mv config.json adapter_config.json && mv model.safetensors adapter_model.safetensors");
    save_uneven(DENSE);
    expect_ok(FOLD " --lora adapter m folded.gguf Q4_0 && " FOLD " m folded W4A16");
    expect_refusal("has folded scales", "ingot-convert --lora adapter folded.gguf out");
    expect_refusal("has folded scales", "ingot-convert --lora adapter folded out");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scratch_test(folding_lowers_the_loss_of_every_kind_of_model_file),
        scratch_test(a_router_in_16_bits_follows_its_norm),
        scratch_test(outputs_for_ktransformers_fold_only_inside_experts),
        scratch_test(without_an_imatrix_the_folded_model_is_calibrated),
        scratch_test(weights_near_the_limit_of_f16_stay_below_it),
        scratch_test(codes_that_would_be_copied_are_kept),
        scratch_test(what_cannot_be_folded_is_refused),
        scratch_test(a_folded_model_takes_no_adapter),
    };
    return cmocka_run_group_tests_name("folds", tests, NULL, NULL);
}
