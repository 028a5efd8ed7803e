/* ingot-perplexity: its numbers, its gates, and what it refuses. */
#include "tests/support/fixture.h"

#include <math.h>

#define SHORT "-f $SAMPLE -c 128 --chunks 4"

/* transformers' value for the demo model on those chunks. tests/interop/test_quantized.py checks it. */
#define TINY_PERPLEXITY 21.57857

TEST(perplexity_is_that_of_transformers_on_every_target)
{
    for (enum isa isa = 0; isa <= isa_best(); isa++) {
        expect_ok("ingot-perplexity -m $TINY " SHORT " --json --isa %s", isa_name(isa));
        assert_float_equal(last_number("ppl"), TINY_PERPLEXITY, 2e-4);
        assert_int_equal(last_number("tokens_scored"), 4 * 63);
        assert_string_equal(json_text(last_json(), "arithmetic"), "exact");
    }
    expect(0, "Final estimate: PPL = 21.5786 +/- ", "ingot-convert $TINY m.gguf && ingot-perplexity -m m.gguf " SHORT);
    assert_true(last_printed("[4]21.5786,"));
    expect(0, "     384  21.5786  3.0717", "ingot-perplexity -m m.gguf --ppl-output-type 1 " SHORT);
    expect_ok("ingot-perplexity -m m.gguf --arithmetic runtime --json " SHORT);
    assert_true(fabs(last_number("ppl") - TINY_PERPLEXITY) > 2e-4);

    /* Rounding sends the odd token to another expert, which only a longer text evens out. */
    expect_ok("ingot-perplexity -m m.gguf -f $SAMPLE --json");
    double exact = last_number("ppl");
    expect_ok("ingot-perplexity -m m.gguf -f $SAMPLE --arithmetic runtime --json");
    assert_float_equal(last_number("ppl"), exact, 0.02);
    assert_true(last_number("ppl") != exact);
}

TEST(results_do_not_depend_on_threads_or_waves)
{
    expect_ok("ingot-quantize $TINY q.gguf Q4_K_M");
    expect_ok("ingot-perplexity -m q.gguf --reference $TINY -f $SAMPLE -c 128 --chunks 7 --json -t 1 >one && "
              "ingot-perplexity -m q.gguf --reference $TINY -f $SAMPLE -c 128 --chunks 7 --json -t 5 --memory 4M >five "
              "&& cmp one five");
    expect_ok("ingot-perplexity -m q.gguf --reference $TINY -f $SAMPLE -c 128 --chunks 7 --json -t 40 | cmp one");
}

TEST(fewer_bits_diverge_more)
{
    static const char *const mixes[] = {"BF16", "Q8_0", "Q5_K_M", "IQ4_XS", "Q3_K_S", "Q2_K"};
    double previous = -1e-6;
    for (size_t i = 0; i < COUNT_OF(mixes); i++) {
        expect_ok(
            "ingot-quantize --force $TINY q.gguf %s >log && ingot-perplexity -m q.gguf --reference $TINY --json " SHORT,
            mixes[i]);
        assert_true(last_number("kld_mean") > previous && last_number("kld_mean") < (i ? 0.1 : 1e-6));
        assert_float_equal(last_number("reference_ppl"), TINY_PERPLEXITY, 2e-4);
        assert_true(last_number("kld_p99") >= last_number("kld_median") && last_number("same_top") > 0.7);
        previous = last_number("kld_mean");
    }
    assert_string_equal(json_text(last_json(), "arithmetic"), "runtime");
}

TEST(gates)
{
    expect_ok("ingot-quantize $TINY q2.gguf Q2_K && ingot-quantize $TINY q8.gguf Q8_0");
    expect(0, "Gate passed",
           "ingot-perplexity -m q8.gguf --reference $TINY --max-kld 0.005 --max-ppl-ratio 1.01 " SHORT);
    expect(3, "Gate MISSED: mean KL", "ingot-perplexity -m q2.gguf --reference $TINY --max-kld 0.005 " SHORT);
    expect(3, "perplexity ratio", "ingot-perplexity -m q2.gguf --reference $TINY --max-ppl-ratio 0.9 --json " SHORT);
    assert_true(json_is_false(json_object_get(last_json(), "passed")));
    expect(3, "Gate MISSED", "ingot-perplexity -m q2.gguf -m q8.gguf --reference $TINY --max-kld 0.005 " SHORT);
    assert_true(last_printed("Gate passed"));
    expect_usage("need --reference", "ingot-perplexity -m q8.gguf --max-kld 1 " SHORT);
    expect_usage("'nan' is not a number", "ingot-perplexity -m q8.gguf --reference $TINY --max-kld nan " SHORT);
}

TEST(several_candidates_score_as_each_does_alone)
{
    expect_ok("ingot-quantize $TINY a.gguf Q4_0 && ingot-quantize $TINY b.gguf Q6_K");
    expect_ok("for m in a b; do ingot-perplexity -m $m.gguf --reference $TINY --json " SHORT "; done >apart && "
              "ingot-perplexity -m a.gguf -m b.gguf --reference $TINY --json " SHORT " | cmp - apart");
}

TEST(the_peers_options)
{
    expect(0, "PPL = 21.5786",
           "ingot-perplexity -m $TINY -b 2048 -ub 512 -ngl 99 -fa on -ot exps=CPU --cpu-moe --n-cpu-moe 3 "
           "--no-mmap --mlock --no-warmup --seed 1 -fa -ctk f32 --ctx_size 64 " SHORT);
    expect_usage("--hellaswag is not supported", "ingot-perplexity -m $TINY --hellaswag " SHORT);
    expect_usage("--ppl-stride is not supported", "ingot-perplexity -m $TINY --ppl-stride 32 " SHORT);
    expect_usage("quantized cache", "ingot-perplexity -m $TINY -ctk q8_0 " SHORT);
    expect_usage("-c must be", "ingot-perplexity -m $TINY -f $SAMPLE -c 2");
    expect_usage("--chunks must be", "ingot-perplexity -m $TINY -f $SAMPLE --chunks 0");
}

TEST(texts)
{
    expect(1, "has 0 tokens, but a context of 512 needs at least 1024", ": >t && ingot-perplexity -m $TINY -f t");
    expect(1, "No such file", "ingot-perplexity -m $TINY -f missing");
    write_text("t", "1.2.3.4\n");
    expect(1, "has 7 tokens", "ingot-perplexity -m $TINY -f t -c 4");
    expect(0, "2 tokens scored", "ingot-perplexity -m $TINY -bf t -c 4");

    /* A mark is three tokens, and a broken byte is the three of U+FFFD. */
    write_file("t", "\xEF\xBB\xBF\xFF\0\r\n", 7);
    expect(1, "has 8 tokens", "ingot-perplexity -m $TINY -f t");
    expect(0, "PPL = 21.5786", "gzip <$SAMPLE >t && ingot-perplexity -m $TINY -f t -c 128 --chunks 4");
    expect(1, "cut: is a gzip file that is damaged", "head -c 4000 t >cut && ingot-perplexity -m $TINY -f cut -c 128");
    expect(1, "t: is UTF-16", "iconv -f UTF-8 -t UTF-16 $SAMPLE >t && ingot-perplexity -m $TINY -f t");
    expect(0, "PPL = 21.5786", "cat $SAMPLE | ingot-perplexity -m $TINY -f /dev/stdin -c 128 --chunks 4");
}

TEST(nan_never_passes)
{
    static const char *const tensors[] = {"model.layers.0.self_attn.k_proj.weight",
                                          "model.layers.1.block_sparse_moe.gate.weight",
                                          "model.layers.0.block_sparse_moe.experts.1.w1.weight", "lm_head.weight"};
    save_model("good", MIXTRAL);
    for (size_t i = 0; i < COUNT_OF(tensors); i++) {
        struct fixture fixture = fixture_new(MIXTRAL);
        struct fixture_tensor *tensor = fixture_find(&fixture, tensors[i]);
        tensor->values[shape_size(&tensor->shape) - 1] = NAN;
        fixture_save(&fixture, "bad", 1);
        expect(1, "bad: gives NaN", "ingot-perplexity -m bad --reference good --max-kld 1000 " SHORT);
        expect(1, "bad: gives NaN", "ingot-perplexity -m good --reference bad --json " SHORT);
        assert_true(last_printed("the weight is NaN"));
    }

    /* Rounding activations to 8 bits must not hide it. The file ends with the last norm's gains and the up matrix. */
    save_model("m", "{}");
    expect_ok("ingot-quantize m q.gguf Q8_0 && printf '\\377\\377\\377\\177' | "
              "dd of=q.gguf bs=1 conv=notrunc seek=$(($(stat -c %%s q.gguf) - %d))",
              FIXTURE_FF * 68 + 4);
    expect(1, "gives NaN", "ingot-perplexity -m q.gguf " SHORT);
}

TEST(a_reference_with_another_vocabulary_is_refused)
{
    save_model("m", JSON({"vocab_size" : 1056}));
    expect(1, "has 1056 tokens and", "ingot-perplexity -m $TINY --reference m " SHORT);
    struct fixture fixture = fixture_new("{}");
    patch(json_object_get(json_object_get(fixture.tokenizer, "model"), "vocab"), JSON({"!" : 3, "#" : 1}));
    fixture_save(&fixture, "m", 1);
    expect(1, "token 1 is '#' in m and '!' in", "ingot-perplexity -m $TINY --reference m " SHORT);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scratch_test(perplexity_is_that_of_transformers_on_every_target),
        scratch_test(results_do_not_depend_on_threads_or_waves),
        scratch_test(fewer_bits_diverge_more),
        scratch_test(gates),
        scratch_test(several_candidates_score_as_each_does_alone),
        scratch_test(the_peers_options),
        scratch_test(texts),
        scratch_test(nan_never_passes),
        scratch_test(a_reference_with_another_vocabulary_is_refused),
    };
    return cmocka_run_group_tests_name("perplexity", tests, NULL, NULL);
}
