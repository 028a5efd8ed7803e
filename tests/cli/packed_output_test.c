/* Packed checkpoints as outputs, and moving codes between them. */
#include "tests/support/fixture.h"

#define SHORT "-f $SAMPLE -c 128 --chunks 4"
#define DENSE JSON({"hidden_size" : 512, "intermediate_size" : 256})

static double distance(const char *model, const char *reference)
{
    expect_ok("ingot-inspect %s --against %s --json", model, reference);
    return last_number("worst_error");
}

TEST(every_checkpoint_type_runs_from_its_own_files)
{
    static const struct {
        const char *arguments, *type;
        double least, most;
    } cases[] = {
        {"W4A16", "INT4", 0.09, 0.12},
        {"W4A16 --group-size 32", "INT4", 0.07, 0.1},
        {"W8A16 --group-size -1", "INT8", 0.005, 0.01},
        {"FP8", "FP8", 0.02, 0.03},
        {"MARLIN", "MARLIN", 0.09, 0.12},
        {"MARLIN --bits 8 --group-size 64", "MARLIN", 0.004, 0.008},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        expect_ok("rm -rf m && ingot-quantize $TINY m %s && cmp m/tokenizer.json $TINY/tokenizer.json",
                  cases[i].arguments);
        double worst = distance("m", "$TINY");
        assert_true(worst > cases[i].least && worst < cases[i].most);
        assert_string_equal(last_tensor_text("blk.1.attn_k.weight", "type"), cases[i].type);
        assert_string_equal(last_tensor_text("blk.1.ffn_gate_inp.weight", "type"), "BF16");
        expect_ok("ingot-perplexity -m m --reference $TINY --max-kld %g " SHORT, 4 * worst * worst);
        for (enum isa isa = 0; isa < isa_best(); isa++)
            expect_ok("ingot-quantize --force --isa %s -t %d $TINY again %s && diff -r m again", isa_name(isa), 1 + isa,
                      cases[i].arguments);
    }
}

TEST(codes_survive_a_tour_of_the_formats)
{
    expect_ok("ingot-quantize --experts-only --group-size 32 $TINY w4 W4A16");
    expect(0, "the source has groups of 32", "ingot-quantize --exact --experts-only w4 tiles MARLIN");
    expect_ok("ingot-quantize --exact --experts-only tiles back W4A16 && diff -r w4 back");
    expect_ok("ingot-quantize --exact --experts-only w4 w8 W8A16 && ingot-quantize --exact w4 kept.gguf COPY");
    expect_ok("ingot-quantize --exact kept.gguf gptq GPTQ_INT4");
    assert_true(distance("tiles", "w4") == 0 && distance("w8", "w4") == 0 && distance("kept.gguf", "w4") == 0);
    assert_true(distance("$TINY --experts gptq", "w4") == 0);

    expect_ok("ingot-quantize $TINY fp8 FP8 && ingot-quantize --exact fp8 fp8-again FP8 && diff -r fp8 fp8-again");
    expect(0, "FP8 to AMXINT8: 36 matrices", "ingot-quantize fp8 amx AMXINT8");
    expect(0, "are quantized again: the output has larger groups", "ingot-quantize --group-size 128 w4 wide GPTQ_INT4");
    expect(0, "are expanded", "ingot-quantize --experts-only fp8 mixed W4A16");
}

TEST(rawint4_requantizes_only_the_groups_with_the_lowest_code)
{
    expect_ok("ingot-quantize --experts-only --group-size 32 $TINY w4 W4A16");
    expect_refusal("RAWINT4 cannot hold the lowest code", "ingot-quantize --exact w4 out RAWINT4");
    expect(0, "groups were quantized again", "ingot-quantize w4 raw RAWINT4");
    double worst = distance("w4 --experts raw", "w4");
    assert_true(worst > 0 && worst < 0.08);
    expect_ok("! tail -c 30000 raw/experts-00001* | head -c 20000 | od -An -tx1 -v | grep -q ' 0.\\| .0'");
}

TEST(marlin_takes_the_legacy_format_where_it_can)
{
    save_model("dense", DENSE);
    expect(0, "legacy format, which no current server loads; W4A16", "ingot-quantize dense legacy MARLIN");
    expect_ok("grep '\"checkpoint_format\": \"marlin\"' legacy/quantize_config.json && grep '\"float16\"' "
              "legacy/config.json");
    assert_true(distance("legacy", "dense") < 0.1);
    expect(0, "Ingot's own container", "ingot-quantize --group-size 64 dense own MARLIN");
    expect_ok("ingot-quantize $TINY moe MARLIN && grep 'layers.1.mlp.experts.w13.B' moe/model.safetensors.index.json");
}

TEST(shapes_are_checked_against_the_kernels)
{
    expect_refusal("256/4; --tensor-parallel can be 1, 2; --group-size can be 32, 64",
                   "ingot-quantize --tensor-parallel 4 $TINY out W4A16");
    expect_refusal("3 GPUs cannot share", "ingot-quantize --tensor-parallel 3 $TINY out FP8");
    save_model("m", "{}");
    expect_refusal("no linear layer has a shape that W4A16 kernels run", "ingot-quantize m out W4A16");
    expect_refusal("has no routed experts", "ingot-quantize --experts-only m out W4A16");
    expect_refusal("a GGUF lacks its config", "ingot-convert m m.gguf && ingot-quantize m.gguf out W4A16");

    save_model("m", JSON({"hidden_size" : 128, "intermediate_size" : 192}));
    expect(0, "such as model.layers.0.mlp.down_proj, have shapes", "ingot-quantize m partly W4A16");
    expect_ok("grep -F 'mlp\\\\.down_proj$' partly/config.json && ! grep up_proj partly/config.json");
    assert_true(distance("partly", "m") < 0.1);

    expect_usage("is one of 32|64|128|-1", "ingot-quantize --group-size 48 $TINY out W4A16");
    expect_usage("only for MARLIN", "ingot-quantize --bits 8 $TINY out W4A16");
    expect_usage("only for GPTQ_INT4", "ingot-quantize --group-size 64 $TINY out FP8");
}

TEST(a_checkpoint_is_whole_or_absent)
{
    struct fixture fixture = fixture_new(DENSE);
    fixture_find(&fixture, "model.norm.weight")->values[5] = __builtin_inff();
    fixture_save(&fixture, "bad", 1);
    expect_refusal("model.norm.weight: row 0, column 5: the weight is infinite", "ingot-quantize bad out W4A16");
    expect(1, "is the input", "cp -r $TINY t && ln -s t link && ingot-quantize --force t link W4A16");
    expect_ok(
        "diff -r t $TINY && ingot-quantize --split-max-size 500K t shards W4A16 && test -f shards/model-00004-of-*");
    expect(1, "a server would load this too", "ingot-quantize --force t shards W4A16");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scratch_test(every_checkpoint_type_runs_from_its_own_files),
        scratch_test(codes_survive_a_tour_of_the_formats),
        scratch_test(rawint4_requantizes_only_the_groups_with_the_lowest_code),
        scratch_test(marlin_takes_the_legacy_format_where_it_can),
        scratch_test(shapes_are_checked_against_the_kernels),
        scratch_test(a_checkpoint_is_whole_or_absent),
    };
    return cmocka_run_group_tests_name("packed output", tests, NULL, NULL);
}
