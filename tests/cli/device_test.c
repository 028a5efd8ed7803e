/* --device on the mock GPU, which can be small, wrong or lost. tests/gpu has the tests that a real one runs too. */
#include "tests/support/fixture.h"

#define SCORING "ingot-perplexity -f $SAMPLE -c 64 --chunks 2 "
#define CALIBRATE "ingot-quantize --device cuda --calibrate $SAMPLE -c 32 --chunks 4 "

TEST(what_is_missing_is_named)
{
    expect_ok("mkdir bin && cp $(command -v ingot-perplexity) bin/");
    expect(1, "It needs libingot-cuda.so", "LD_LIBRARY_PATH= bin/" SCORING "-m $TINY --device cuda");
    expect_ok("LD_LIBRARY_PATH= bin/" SCORING "-m $TINY --device cpu");
    expect(0, "--device CUDA0 is ignored", "LD_LIBRARY_PATH= bin/" SCORING "-m $TINY -dev CUDA0");
    expect_usage("only for --calibrate and --verify", "ingot-quantize --device cuda $TINY out Q4_0");
    expect_usage("--device is cpu or cuda", CALIBRATE "--device gpu $TINY out Q4_0");
}

TEST(a_device_that_computes_wrongly_is_stopped)
{
    static const char *const faults[][2] = {
        {"copy", "the embedding"},     {"decode", "the attention of layer 0"}, {"rotate", "the attention of layer 0"},
        {"mix", "the FFN of layer 0"}, {"activate", "the FFN of layer 0"},     {"score", "the head"},
    };
    for (size_t i = 0; i < COUNT_OF(faults); i++) {
        expect(1, "disagrees with the CPU", "INGOT_MOCK_SKIP=%s " SCORING "-m $TINY --device cuda", faults[i][0]);
        assert_true(last_printed(faults[i][1]));
    }
    expect_refusal("disagrees", "INGOT_MOCK_SKIP=mix " CALIBRATE "$TINY out Q4_0");
    expect_refusal("disagrees", "INGOT_MOCK_SKIP=mix ingot-imatrix --device cuda -m $TINY -f $SAMPLE -o out");
    expect_ok("ingot-quantize $TINY tiles MARLIN");
    expect(1, "disagrees", "INGOT_MOCK_SKIP=marlin " SCORING "-m tiles --device cuda");
}

TEST(a_model_larger_than_the_device_scores_alike)
{
    expect_ok("ingot-convert $TINY m.gguf --outtype f32 && test $(stat -c %%s m.gguf) -gt 10000000");
    expect_ok(SCORING "--json -m m.gguf --device cuda >large && INGOT_MOCK_MEMORY=2000000 " SCORING
                      "--json -m m.gguf --device cuda >small && cmp large small");
    expect(1, "lower --memory", "INGOT_MOCK_MEMORY=2000000 " SCORING "--chunks 16 --memory 1G -m m.gguf --device cuda");
}

TEST(a_lost_device_is_an_error_and_calibration_resumes)
{
    for (int life = 1; life < 700; life += 77)
        expect(1, "the mock device is lost", "INGOT_MOCK_LIFE=%d " SCORING "-m $TINY --device cuda", life);
    json_decref(save_recorded("glm-dsa-sparse.json"));
    expect_ok(CALIBRATE "--save-every 0 m whole.gguf Q4_0");
    bool resumed = false;
    for (int life = 2000; !resumed && life < 100000; life += life / 4) {
        expect(1, "is lost", "INGOT_MOCK_LIFE=%d " CALIBRATE "--save-every 0 m again.gguf Q4_0", life);
        resumed = last_printed("goes on after layer");
    }
    expect(0, "goes on after layer", CALIBRATE "--save-every 0 m again.gguf Q4_0 && cmp whole.gguf again.gguf");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scratch_test(what_is_missing_is_named),
        scratch_test(a_device_that_computes_wrongly_is_stopped),
        scratch_test(a_model_larger_than_the_device_scores_alike),
        scratch_test(a_lost_device_is_an_error_and_calibration_resumes),
    };
    return cmocka_run_group_tests_name("device", tests, NULL, NULL);
}
