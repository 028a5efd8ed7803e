/* ingot-quantize --calibrate, --target-size and --target-bpw. */
#include "tests/support/fixture.h"

#include <math.h>

#define CALIBRATE "ingot-quantize --force --calibrate $SAMPLE -c 128 --chunks 16"
#define BRIEFLY "ingot-quantize --force --calibrate $SAMPLE -c 64 --chunks 4"

/* On the end of the sample, which no test calibrates on. */
static double divergence(const char *arguments)
{
    expect_ok("tail -c 9000 $SAMPLE >end.txt && "
              "ingot-perplexity --json -m %s --reference $TINY -f end.txt -c 128 --chunks 12",
              arguments);
    return last_number("kld_mean");
}

static double reported(const char *key)
{
    const json_t *value = json_object_get(json_object_get(last_json(), "calibration"), key);
    assert_true(json_is_number(value));
    return json_number_value(value);
}

TEST(each_step_lowers_the_loss_of_a_gguf_of_the_same_types)
{
    expect_ok("ingot-imatrix -m $TINY -f $SAMPLE -c 128 --chunks 16 -o i.gguf && "
              "ingot-quantize --imatrix i.gguf $TINY plain.gguf Q2_K && " CALIBRATE " --no-drift $TINY fed.gguf Q2_K");
    expect_ok(CALIBRATE " --json $TINY full.gguf Q2_K");
    assert_true(reported("tokens") == 2048 && reported("experts_reached") == 12 && reported("kld_mean") > 0);
    double plain = divergence("plain.gguf"), fed = divergence("fed.gguf"), full = divergence("full.gguf");
    assert_true(fed < 0.8 * plain && full < fed);
    expect_ok("for m in plain full; do ingot-quantize --dry-run $m.gguf x COPY | grep -e '->' >$m.types; done && "
              "cmp plain.types full.types");
}

TEST(every_folder_type_gains)
{
    static const char *const types[] = {"AMXINT4", "AMXINT8", "GPTQ_INT4", "RAWINT4", "W4A16", "W8A16", "MARLIN"};
    for (size_t i = 0; i < COUNT_OF(types); i++) {
        expect_ok("rm -rf plain fitted && ingot-quantize $TINY plain %s", types[i]);
        expect(0, "held-out tokens", CALIBRATE " $TINY fitted %s", types[i]);
        assert_false(last_printed("groups"));
        double plain = divergence(i < 4 ? "$TINY --experts plain --arithmetic exact" : "plain --arithmetic exact");
        double fitted = divergence(i < 4 ? "$TINY --experts fitted --arithmetic exact" : "fitted --arithmetic exact");
        assert_true(fitted < (strchr(types[i], '8') ? MAX(plain, 1e-4) : 0.8 * plain));
    }
}

TEST(threads_and_the_container_change_no_weight)
{
    expect_ok(BRIEFLY " -t 1 $TINY one.gguf Q4_K_M && " BRIEFLY
                      " -t 3 $TINY three.gguf Q4_K_M && cmp one.gguf three.gguf");
    expect_ok(BRIEFLY " --split-max-tensors 5 $TINY split.gguf Q4_K_M >log && "
                      "ingot-inspect --json split-00001-*.gguf --against one.gguf");
    assert_true(last_number("error") == 0);
}

TEST(the_text_may_be_built_in_short_or_json_lines)
{
    expect(0, "Calibrated on 512 tokens", "ingot-quantize --calibrate default --chunks 1 $TINY a.gguf Q4_0");
    expect_ok("head -c 4000 $SAMPLE >short.txt && ingot-quantize --json --calibrate short.txt $TINY b.gguf Q4_0");
    assert_true(reported("context") == 128 && reported("tokens") > 1000);
    expect_ok("for i in $(seq 90); do echo \"{\\\"text\\\": \\\"Line $i of a few.\\\"}\"; done >t.jsonl && "
              "ingot-quantize --calibrate t.jsonl $TINY c.gguf Q4_0");
    expect_refusal("use a longer text", "echo tiny >tiny.txt && ingot-quantize --calibrate tiny.txt $TINY out Q4_0");
    expect_refusal("missing.txt", "ingot-quantize --calibrate missing.txt $TINY out Q4_0");
}

TEST(an_expert_that_no_token_reaches_is_reported_and_still_good)
{
    save_model("m",
               JSON({"architectures" : ["MixtralForCausalLM"], "num_local_experts" : 8, "num_experts_per_tok" : 1}));
    expect(0, "the others were fitted", "ingot-quantize --calibrate $SAMPLE -c 4 --chunks 1 m a.gguf Q8_0");
    expect_ok("ingot-inspect --json a.gguf --against m");
    assert_true(last_number("error") < 0.01);
}

TEST(a_broken_weight_is_named_and_leaves_no_file)
{
    struct fixture fixture = fixture_new("{}");
    fixture_find(&fixture, "model.layers.1.mlp.down_proj.weight")->values[FIXTURE_FF + 2] = NAN;
    fixture_save(&fixture, "m", 1);
    expect_refusal("blk.1.ffn_down.weight: row 1, column 2", BRIEFLY " m out.gguf Q4_0");
    expect_refusal("blk.1.ffn_down.weight: row 1, column 2", BRIEFLY " --target-bpw 6 m out.gguf");
}

TEST(memory_sets_the_tokens_and_a_dry_run_estimates)
{
    expect_ok("ingot-quantize --json --dry-run --calibrate default $TINY out.gguf Q4_0");
    double tokens = reported("tokens");
    assert_true(reported("estimated_seconds") > 0);
    expect(0, "for a better result",
           "ingot-quantize --json --dry-run --calibrate default --memory 120M $TINY out Q4_0");
    assert_true(reported("tokens") < tokens / 2 && reported("estimated_memory") <= 120e6);
    expect(0, "MB of disk", BRIEFLY " --dry-run --target-bpw 4 $TINY out.gguf");
    expect_no_output();
    expect_refusal("needs --memory", CALIBRATE " --memory 10M $TINY out Q4_0");
}

TEST(more_threads_do_not_take_the_default_memory_from_the_tokens)
{
    save_model("m", JSON({"intermediate_size" : 4096}));
    expect_ok("ingot-quantize -t 1 --json --dry-run --calibrate default m out.gguf Q4_0");
    double tokens = reported("tokens");
    assert_true(reported("estimated_memory") > 1.8e9);
    expect_ok("ingot-quantize -t 64 --json --dry-run --calibrate default m out.gguf Q4_0");
    assert_true(reported("tokens") == tokens);
}

TEST(a_size_is_met_from_below_and_beats_the_named_mix)
{
    expect_ok(CALIBRATE " --json $TINY mix.gguf Q3_K_M");
    double bytes = last_number("bytes");
    expect_ok(CALIBRATE " --json --target-size %.0f $TINY sized.gguf", bytes);
    assert_true(last_number("bytes") <= bytes && last_number("bytes") >= 0.99 * bytes);
    assert_true(divergence("sized.gguf") < divergence("mix.gguf"));

    expect_ok("ingot-quantize --tensor-type-file sized.types.txt $TINY again.gguf Q8_0 && for m in sized again; do "
              "ingot-quantize --dry-run $m.gguf x COPY | grep -e '->' >$m.list; done && cmp sized.list again.list");
    expect(1, "sized.types.txt: already exists", "rm sized.gguf && ingot-quantize --target-bpw 4 $TINY sized.gguf");

    expect_ok(BRIEFLY " --json --target-bpw 3.5 --tensor-type attn_v=q8_0 $TINY pinned.gguf");
    assert_true(last_number("bits_per_weight") <= 3.5 && last_number("bits_per_weight") >= 3.465);
    assert_string_equal(last_tensor_text("blk.1.attn_v.weight", "type"), "Q8_0");
    expect_refusal("the smallest types", BRIEFLY " --target-bpw 1.5 $TINY out.gguf");
    expect(0, "fill only", BRIEFLY " --target-size 1GB $TINY large.gguf");
}

TEST(options_that_contradict_each_other_are_refused)
{
    expect_usage("need --calibrate", "ingot-quantize --chunks 3 $TINY out Q4_0");
    expect_usage("--imatrix is not for", BRIEFLY " --imatrix i $TINY out Q4_0");
    expect_usage("rounded to integers", BRIEFLY " $TINY out FP8");
    expect_usage("rounded to integers", BRIEFLY " $TINY out BF16");
    expect_usage("types of a GGUF", "ingot-quantize --target-bpw 4 $TINY out W4A16");
    expect_usage("expected one of", "ingot-quantize --target-bpw 4 --target-size 2M $TINY out");
    expect_usage("expected one of", "ingot-quantize --target-size 0 $TINY out");
    expect_usage("at least 1", "ingot-quantize --calibrate default --chunks 0 $TINY out Q4_0");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scratch_test(each_step_lowers_the_loss_of_a_gguf_of_the_same_types),
        scratch_test(every_folder_type_gains),
        scratch_test(threads_and_the_container_change_no_weight),
        scratch_test(the_text_may_be_built_in_short_or_json_lines),
        scratch_test(an_expert_that_no_token_reaches_is_reported_and_still_good),
        scratch_test(a_broken_weight_is_named_and_leaves_no_file),
        scratch_test(memory_sets_the_tokens_and_a_dry_run_estimates),
        scratch_test(more_threads_do_not_take_the_default_memory_from_the_tokens),
        scratch_test(a_size_is_met_from_below_and_beats_the_named_mix),
        scratch_test(options_that_contradict_each_other_are_refused),
    };
    return cmocka_run_group_tests_name("calibrate", tests, NULL, NULL);
}
