/* libingot, through its public header, against the commands. */
#include "tests/support/fixture.h"
#include "tools/library/ingot.h"

static void count_progress(void *context, int64_t, int64_t, const char *)
{
    ++*(int *)context;
}

TEST(files_and_scores_are_the_commands)
{
    int calls = 0;
    struct ingot *ingot = ingot_open(&(struct ingot_callbacks){.progress = count_progress, .context = &calls});
    expect_ok("ingot-imatrix -m $TINY -f $SAMPLE --chunks 2 -o i.gguf && ingot-quantize $TINY plain.gguf Q4_K_M && "
              "ingot-quantize --imatrix i.gguf $TINY weighted.gguf IQ2_XS");
    assert_true(ingot_quantize(ingot, &(struct ingot_quantization){getenv("TINY"), "q.gguf", "q4_k_m"}));
    expect_ok("cmp q.gguf plain.gguf");
    assert_true(
        ingot_quantize(ingot, &(struct ingot_quantization){getenv("TINY"), "q.gguf", "IQ2_XS", "i.gguf", true}));
    expect_ok("cmp q.gguf weighted.gguf");
    assert_true(calls > 0);

    struct ingot_scores scores;
    assert_true(
        ingot_evaluate(ingot, &(struct ingot_evaluation){"q.gguf", getenv("SAMPLE"), getenv("TINY"), 128, 3}, &scores));
    expect_ok("ingot-perplexity --json -m q.gguf --reference $TINY -f $SAMPLE -c 128 --chunks 3");
    static const char *const keys[] = {"ppl", "ppl_error", "reference_ppl", "kld_mean", "kld_p99", "same_top"};
    double values[] = {scores.ppl,      scores.ppl_error, scores.reference_ppl,
                       scores.kld_mean, scores.kld_p99,   scores.same_top};
    for (size_t i = 0; i < COUNT_OF(keys); i++)
        assert_float_equal(values[i], last_number(keys[i]), 1e-6);
    assert_int_equal(scores.tokens_scored, 3 * 63);

    assert_true(ingot_evaluate(ingot, &(struct ingot_evaluation){"q.gguf", getenv("SAMPLE"), .chunks = 1}, &scores));
    assert_true(scores.tokens_scored == 255 && scores.kld_mean == 0 && scores.reference_ppl == 0);
    ingot_close(ingot);
}

static void expect_error(const struct ingot *ingot, bool ok, const char *text)
{
    if (ok || !strstr(ingot_error(ingot), text))
        fail_msg("expected '%s', and got '%s'", text, ok ? "" : ingot_error(ingot));
}

TEST(failures_name_their_cause_and_lose_nothing)
{
    struct ingot *ingot = ingot_open(NULL);
    struct ingot_scores scores;
    const char *tiny = getenv("TINY"), *sample = getenv("SAMPLE");
    write_text("kept", "mine");
    expect_error(ingot, ingot_quantize(ingot, &(struct ingot_quantization){tiny, "kept", "Q8_0"}), "kept");
    expect(0, "mine", "cat kept");
    expect_error(ingot, ingot_quantize(ingot, &(struct ingot_quantization){tiny, "out", "Q9"}), "Q9");
    expect_error(ingot, ingot_quantize(ingot, &(struct ingot_quantization){"absent", "out", "Q8_0"}), "absent");
    expect_error(ingot, ingot_quantize(ingot, &(struct ingot_quantization){tiny, "out", "IQ1_S"}), "imatrix");
    expect_error(ingot, ingot_quantize(ingot, &(struct ingot_quantization){tiny}), "needs a source");
    expect_no_output();
    expect_error(ingot, ingot_evaluate(ingot, &(struct ingot_evaluation){tiny, "absent"}, &scores), "absent");
    expect_error(ingot, ingot_evaluate(ingot, &(struct ingot_evaluation){tiny, sample, .context = 1}, &scores),
                 "context");
    expect_error(ingot, ingot_evaluate(ingot, &(struct ingot_evaluation){tiny}, &scores), "needs a model");
    ingot_close(ingot);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scratch_test(files_and_scores_are_the_commands),
        scratch_test(failures_name_their_cause_and_lose_nothing),
    };
    return cmocka_run_group_tests_name("libingot", tests, NULL, NULL);
}
