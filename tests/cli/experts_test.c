/* KTransformers expert folders, and comparing weights. */
#include "tests/support/fixture.h"

#include <math.h>

#define SHORT "-f $SAMPLE -c 128 --chunks 4"
#define WIDE_EXPERTS \
    JSON({"architectures" : ["MixtralForCausalLM"], "num_local_experts" : 3, "intermediate_size" : 384})

static double divergence(const char *options)
{
    expect_ok("ingot-perplexity -m $TINY --reference $TINY --json %s " SHORT, options);
    return last_number("kld_mean");
}

TEST(a_folder_runs_over_its_base_model)
{
    expect(0, "--kt-method AMXINT4 --kt-threadpool-count 2 --kt-weight-path four", "ingot-quantize $TINY four amxint4");
    expect_ok("head -c 200 four/experts-00002-of-00002.safetensors | grep -a "
              "'\"method\":\"AMXINT4\",\"threadpool_count\":\"2\",\"source\":\"tiny-moe\"'");
    expect_ok("ingot-quantize --threadpool-count 4 $TINY eight AMXINT8");

    double four = divergence("--experts four"), eight = divergence("--experts eight");
    assert_string_equal(json_text(last_json(), "arithmetic"), "runtime");
    assert_true(four > 10 * eight && four < 0.02);
    double exact = divergence("--experts eight --arithmetic exact");
    assert_true(exact > 0 && exact < eight);

    expect_ok("ingot-inspect $TINY --experts four --against $TINY --json");
    assert_string_equal(last_tensor_text("blk.1.ffn_down_exps.weight", "type"), "AMXINT4");
    assert_true(last_number("worst_error") > 0.08 && last_number("worst_error") < 0.14);
}

TEST(folders_for_avx2_run_over_their_base_model)
{
    expect(0, "--kt-method GPTQ_INT4 --kt-threadpool-count 2", "ingot-quantize $TINY gptq GPTQ_INT4");
    expect(0, "use GPTQ_INT4 there", "ingot-quantize $TINY raw RAWINT4");
    expect(0, "The thread pool count can be 1, 2", "ingot-quantize $TINY fp8 FP8");
    double gptq = divergence("--experts gptq"), raw = divergence("--experts raw"), fp8 = divergence("--experts fp8");
    assert_true(fp8 > 0 && fp8 < raw / 4 && raw < 0.02 && gptq < 0.02);

    save_model("m", WIDE_EXPERTS);
    expect_refusal("the model's is 64 and its experts' 384; --group-size can be 32, 64",
                   "ingot-quantize m out GPTQ_INT4");
    expect_usage("is one of 32", "ingot-quantize --group-size 128 $TINY out RAWINT4");
    expect(1, "no method for INT8", "ingot-quantize $TINY w8 W8A16 && ingot-inspect $TINY --experts w8");
}

TEST(a_gguf_for_ktransformers_has_only_types_that_it_runs)
{
    expect(0, "--kt-method LLAMAFILE", "ingot-quantize --json --runtime ktransformers $TINY m.gguf IQ4_NL");
    assert_string_equal(last_tensor_text("blk.1.ffn_up_exps.weight", "type"), "Q4_K");
    assert_string_equal(last_tensor_text("blk.1.attn_q.weight", "type"), "IQ4_NL");
    expect_refusal("no correct kernel for Q4_1",
                   "ingot-quantize --runtime ktransformers --tensor-type exps=q4_1 $TINY out Q4_0");
    expect_refusal("--threadpool-count can be 1",
                   "ingot-quantize --runtime ktransformers --threadpool-count 2 $TINY out Q4_0");
    save_model("m", WIDE_EXPERTS);
    expect_refusal("a multiple of 256, and it is 384", "ingot-quantize --runtime ktransformers m out Q4_0");
}

TEST(bytes_do_not_depend_on_route_threads_or_instruction_set)
{
    save_model("m", WIDE_EXPERTS);
    expect_ok("ingot-convert m m.gguf && ingot-quantize m.gguf AMXINT8 1");
    for (enum isa isa = 0; isa <= isa_best(); isa++)
        expect_ok("ingot-quantize --force --isa %s m found AMXINT8 %d && diff -r found m-AMXINT8-NUMA2", isa_name(isa),
                  2 + isa);
}

TEST(shapes_that_kt_kernel_cannot_load_are_refused)
{
    save_model("m", WIDE_EXPERTS);
    expect_refusal("for 4 thread pools; --threadpool-count can be 1, 2, 3, 6",
                   "ingot-quantize --threadpool-count 4 m out AMXINT8");
    expect_refusal("multiples of 128, but the model's is 64", "ingot-quantize m out AMXINT4");
    expect(0, "Would write out (2 files", "ingot-quantize --dry-run m out AMXINT8");
    expect_no_output();
    expect_refusal("is already Q8_0", "ingot-quantize m q.gguf Q8_0 && ingot-quantize q.gguf out AMXINT8");
    save_model("m", "{}");
    expect_refusal("has no routed experts", "ingot-quantize m out AMXINT8");

    expect_usage("only for expert folders", "ingot-quantize --threadpool-count 2 $TINY out Q4_0");
    expect_usage("at least 1", "ingot-quantize --threadpool-count 0 $TINY out AMXINT4");
    expect_usage("no option that sets types", "ingot-quantize --tensor-type up=q8_0 $TINY out AMXINT4");
    expect_usage("no split option", "ingot-quantize --split-max-size 1M $TINY out AMXINT4");
}

TEST(a_folder_is_whole_or_absent)
{
    struct fixture fixture = fixture_new(WIDE_EXPERTS);
    fixture_find(&fixture, "model.layers.1.block_sparse_moe.experts.2.w2.weight")->values[384 + 200] = NAN;
    fixture_save(&fixture, "m", 1);
    expect_refusal("blk.1.ffn_down_exps.weight: expert 2: row 1, column 200: the weight is NaN",
                   "ingot-quantize m out AMXINT8");

    expect_ok("ingot-quantize $TINY e AMXINT8");
    expect(1, "already exists", "ingot-quantize $TINY e AMXINT4");
    expect(1, "kt-kernel would load this too", "touch e/stale.safetensors && ingot-quantize --force $TINY e AMXINT4");
    expect(1, "kt-kernel would load this too", "cp -r $TINY t && ingot-quantize --force t t AMXINT4");
}

TEST(a_folder_that_does_not_fit_is_refused)
{
    save_model("m", WIDE_EXPERTS);
    expect_ok("ingot-quantize m other AMXINT8 && ingot-quantize $TINY e AMXINT4");
    expect(1, "made for another model", "ingot-perplexity -m $TINY --experts other " SHORT);
    expect(1, "expected 256x256, found 64x384", "ingot-perplexity -m $TINY --experts m " SHORT);
    save_model("dense", "{}");
    expect(1, "is not an expert folder", "ingot-perplexity -m $TINY --experts dense " SHORT);
    expect(1, "is not a folder with .safetensors files", "ingot-perplexity -m $TINY --experts missing " SHORT);
    expect(1, "missing tensor blk.1.ffn_down_exps.0.numa.0.weight",
           "rm e/experts-00002* && ingot-perplexity -m $TINY --experts e " SHORT);
}

TEST(comparing_weights_finds_an_expert_that_no_text_reaches)
{
    for (int broken = 0; broken < 2; broken++) {
        /* Equal router rows tie, and a tie goes to the earlier experts. */
        struct fixture fixture = fixture_new(MIXTRAL);
        memset(fixture_find(&fixture, "model.layers.1.block_sparse_moe.gate.weight")->values, 0,
               sizeof(float[FIXTURE_EXPERTS][FIXTURE_WIDTH]));
        float *values = fixture_find(&fixture, "model.layers.1.block_sparse_moe.experts.2.w3.weight")->values;
        for (int i = 0; broken && i < FIXTURE_FF * FIXTURE_WIDTH; i++)
            values[i] = -values[i];
        fixture_save(&fixture, broken ? "bad" : "good", 1);
    }
    expect_ok("ingot-quantize bad q.gguf Q8_0 && ingot-perplexity -m q.gguf --reference good --no-audit --max-kld "
              "0.01 " SHORT);
    expect(0, "in blk.1.ffn_up_exps.weight, expert 2", "ingot-inspect q.gguf --against good");
    expect_ok("ingot-inspect bad --against good --json");
    assert_float_equal(last_number("worst_error"), 2, 1e-6);
    assert_int_equal(last_number("worst_expert"), 2);
}

TEST(a_lossless_conversion_has_no_error)
{
    /* clang-format off */
    struct fixture fixture = fixture_new(JSON({"attention_bias": true, "rope_scaling": {
        "rope_type": "llama3", "factor": 8, "low_freq_factor": 1, "high_freq_factor": 4}}));
    /* clang-format on */
    for (int i = 0; i < 8; i++) {
        char *name = alloc_printf("model.layers.%d.self_attn.%c_proj.bias", i / 4, "kvqo"[i % 4]);
        fixture_add(&fixture, name, shape_of(1, i % 4 < 2 ? FIXTURE_WIDTH / 2 : FIXTURE_WIDTH, 1, 1));
        free(name);
    }
    fixture_save(&fixture, "m", 1);
    expect_ok("ingot-convert m m.gguf");
    expect(0, "0.000000 over all matrices; at worst 0.000000", "ingot-inspect m.gguf --against m");
    expect(0, "0.000000 over all matrices; at worst 0.000000", "ingot-inspect m --against m.gguf");
    save_model("plain", "{}");
    expect(1, "m.gguf has blk.0.attn_k.bias, but plain has not", "ingot-inspect m.gguf --against plain");
    expect(1, "output.weight is 1024x64 in m.gguf and 1024x256 in", "ingot-inspect m.gguf --against $TINY");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scratch_test(a_folder_runs_over_its_base_model),
        scratch_test(folders_for_avx2_run_over_their_base_model),
        scratch_test(a_gguf_for_ktransformers_has_only_types_that_it_runs),
        scratch_test(bytes_do_not_depend_on_route_threads_or_instruction_set),
        scratch_test(shapes_that_kt_kernel_cannot_load_are_refused),
        scratch_test(a_folder_is_whole_or_absent),
        scratch_test(a_folder_that_does_not_fit_is_refused),
        scratch_test(comparing_weights_finds_an_expert_that_no_text_reaches),
        scratch_test(a_lossless_conversion_has_no_error),
    };
    return cmocka_run_group_tests_name("experts", tests, NULL, NULL);
}
