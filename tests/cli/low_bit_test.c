/* ingot-quantize: the types below 3.5 bits, and several outputs from one run. */
#include "tests/support/fixture.h"

#define MEASURE "ingot-imatrix -m $TINY -f $SAMPLE -c 128 --chunks 8 -o i.gguf >log && "
#define TEXT "--calibrate $SAMPLE -c 64 --chunks 4"
#define SCORE "ingot-perplexity --json --reference $TINY -f end.txt -c 128 --chunks 8 -m"

static double divergence(const char *folder, const char *mix)
{
    expect_ok("tail -c 9000 $SAMPLE >end.txt && " SCORE " %s/tiny-moe-%s.gguf", folder, mix);
    return last_number("kld_mean");
}

TEST(more_bits_and_calibration_both_lose_less)
{
    static const char *const mixes[] = {"IQ1_S", "IQ2_XXS", "IQ2_M", "IQ3_S"};
    expect_ok(MEASURE "ingot-quantize --imatrix i.gguf $TINY plain IQ1_S,IQ2_XXS,IQ2_M,IQ3_S && "
                      "ingot-quantize --calibrate $SAMPLE -c 128 --chunks 16 $TINY fitted IQ1_S,IQ2_XXS,IQ2_M,IQ3_S");
    double before = 3;
    for (size_t i = 0; i < COUNT_OF(mixes); i++) {
        double plain = divergence("plain", mixes[i]);
        assert_true(plain < before && divergence("fitted", mixes[i]) < 0.8 * plain);
        before = plain;
    }
}

static void expect_same_as_alone(const char *options, const char *mixes)
{
    expect_ok("ingot-quantize --force %s $TINY all %s && for mix in $(echo %s | tr , ' '); do "
              "ingot-quantize --force %s $TINY one.gguf $mix && cmp one.gguf all/tiny-moe-$mix.gguf || exit 1; done",
              options, mixes, mixes, options);
}

TEST(each_of_several_outputs_has_the_bytes_of_a_run_of_its_own)
{
    expect_ok(MEASURE "true");
    expect_same_as_alone("--imatrix i.gguf --remove-kv general.name", "Q4_K_M,BF16,IQ2_M,Q4_K_S,TQ1_0,MXFP4_MOE");
    expect_same_as_alone(TEXT, "Q4_K_M,IQ1_M,Q4_0,Q2_K,Q8_0");
    expect_same_as_alone(TEXT " --no-drift", "Q4_K_M,IQ3_XS,Q4_K_S");
}

TEST(several_outputs_are_named_after_their_source)
{
    expect_ok("ingot-convert $TINY name-BF16.gguf --split-max-tensors 20 && "
              "ingot-quantize name-BF16-00001-of-00002.gguf all q4_0,7 2 && ls all/name-Q4_0.gguf all/name-Q8_0.gguf");
    expect_ok("ingot-quantize name-BF16-00001-of-00002.gguf Q4_0,Q8_0 && cmp ggml-model-Q8_0.gguf all/name-Q8_0.gguf");
    expect_ok("test $(ingot-quantize --json --dry-run " TEXT " $TINY out Q4_0,Q8_0 | wc -l) = 2");
    expect_no_output();
}

TEST(a_bad_list_writes_nothing)
{
    expect_usage("Q4_K_M is listed twice", "ingot-quantize $TINY out Q4_K_M,q4_k");
    expect_usage("'' is not a type", "ingot-quantize $TINY out Q4_K_M,");
    expect_usage("AMXINT4 cannot be one of several", "ingot-quantize $TINY out Q4_K_M,AMXINT4");
    expect_usage("COPY cannot be one of several", "ingot-quantize $TINY out Q4_K_M,COPY");
    expect_usage("needs --imatrix", "ingot-quantize $TINY out Q4_K_M,IQ1_S");
    expect_usage("one type at a time", "ingot-quantize --target-bpw 3 $TINY out Q4_K_M,Q4_0");
    expect_usage("does nothing for F16", "ingot-quantize " TEXT " $TINY out F16,Q4_0");
    expect(1, "already exists", "mkdir all && echo old >all/tiny-moe-Q8_0.gguf && ingot-quantize $TINY all Q4_0,Q8_0");
    expect_ok("test \"$(ls all)\" = tiny-moe-Q8_0.gguf && grep old all/*");
    expect(1, "cannot create the folder", "ingot-quantize $TINY all/tiny-moe-Q8_0.gguf Q4_0,Q8_0");
}

TEST(a_small_target_takes_lattice_types)
{
    expect(0, "IQ", "ingot-quantize " TEXT " --target-bpw 2.4 $TINY small.gguf");
    assert_false(last_printed("fill only") || last_printed("TQ") || last_printed("Q2_0"));
}

TEST(conversion_to_ternary_leaves_the_embedding)
{
    expect_ok("ingot-convert --json --outtype tq2_0 $TINY ternary.gguf");
    assert_string_equal(last_tensor_text("token_embd.weight", "type"), "F16");
    assert_string_equal(last_tensor_text("blk.0.attn_q.weight", "type"), "TQ2_0");
}

TEST(a_weight_beyond_nvfp4_is_refused)
{
    struct fixture fixture = fixture_new("{}");
    fixture_find(&fixture, "model.layers.0.self_attn.q_proj.weight")->values[1] = 4096;
    fixture_save(&fixture, "m", 1);
    expect_refusal("4096 is too large for NVFP4", "ingot-quantize --tensor-type attn_q=nvfp4 m out.gguf Q8_0");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scratch_test(more_bits_and_calibration_both_lose_less),
        scratch_test(each_of_several_outputs_has_the_bytes_of_a_run_of_its_own),
        scratch_test(several_outputs_are_named_after_their_source),
        scratch_test(a_bad_list_writes_nothing),
        scratch_test(a_small_target_takes_lattice_types),
        scratch_test(conversion_to_ternary_leaves_the_embedding),
        scratch_test(a_weight_beyond_nvfp4_is_refused),
    };
    return cmocka_run_group_tests_name("low_bit", tests, NULL, NULL);
}
