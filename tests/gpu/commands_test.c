/* The commands with --device cuda against the same on the CPU. It runs on the mock, or on a real GPU. */
#include "tests/support/fixture.h"

#include <math.h>

#define SHORT "-f $SAMPLE -c 128 --chunks 4"
#define FITTED "--calibrate $SAMPLE -c 128 --chunks 8"

static const char *const devices[] = {"cpu", "cuda"};

static void expect_near(const char *what, const double values[2], double tolerance)
{
    if (!(fabs(values[1] - values[0]) <= tolerance * fabs(values[0])))
        fail_msg("%s: %g on the CPU, %g on the GPU", what, values[0], values[1]);
}

/* On so few tokens, one that goes to another expert moves the mean divergence, so the median is compared. */
TEST(scores_are_the_cpu_s)
{
    static const char *const models[] = {"q.gguf", "marlin", "$TINY --experts amx"};
    static const struct {
        const char *key;
        double tolerance;
    } figures[] = {{"ppl", 0.01}, {"reference_ppl", 0.005}, {"kld_median", 0.1}, {"same_top", 0.04}};
    expect_ok("ingot-quantize $TINY q.gguf Q3_K_M && ingot-quantize $TINY amx AMXINT4 && "
              "ingot-quantize --experts-only $TINY marlin MARLIN");
    for (size_t m = 0; m < COUNT_OF(models); m++) {
        double values[COUNT_OF(figures)][2];
        for (int d = 0; d < 2; d++) {
            expect_ok("ingot-perplexity --json --device %s -m %s --reference $TINY " SHORT, devices[d], models[m]);
            for (size_t i = 0; i < COUNT_OF(figures); i++)
                values[i][d] = last_number(figures[i].key);
        }
        for (size_t i = 0; i < COUNT_OF(figures); i++)
            expect_near(figures[i].key, values[i], figures[i].tolerance);
    }
}

TEST(references_the_trace_and_self_extend_work)
{
    double klds[2], ppls[2];
    expect_ok("ingot-quantize $TINY q.gguf Q4_0 --device cuda --verify $SAMPLE --verify-chunks 1 && "
              "ingot-perplexity --device cuda -m $TINY --save-reference stored --save-all-logits logits " SHORT);
    expect_ok("ingot-perplexity --json -m q.gguf --reference stored -f $SAMPLE");
    klds[0] = last_number("kld_median");
    expect_ok("ingot-perplexity --json --device cuda -m q.gguf --reference stored -f $SAMPLE --memory 3M");
    klds[1] = last_number("kld_median");
    expect_near("a stored reference", klds, 0.1);
    expect_ok("ingot-perplexity --json --device cuda -m q.gguf --kl-divergence --kl-divergence-base logits");
    klds[1] = last_number("kld_median");
    expect_near("a logits file", klds, 0.1);

    for (int d = 0; d < 2; d++) {
        expect(3, "",
               "ingot-perplexity --json --device %s -m q.gguf --reference $TINY -f $SAMPLE -c 128 --chunks 2 "
               "--max-kld 1e-9 --passkey 200 -gan 2 -gaw 64",
               devices[d]);
        klds[d] = json_number_value(
            json_object_get(json_array_get(json_object_get(last_json(), "layers"), 0), "attention_error"));
        ppls[d] = log(json_number_value(
            json_object_get(json_array_get(json_object_get(last_json(), "passkey"), 1), "probability")));
    }
    expect_near("the trace", klds, 0.02);
    expect_near("the passkey", ppls, 0.01);
}

TEST(an_importance_matrix_is_the_cpu_s)
{
    for (int d = 0; d < 2; d++)
        expect_ok("ingot-imatrix --device %s -m $TINY -o %s.dat --output-format dat --process-output " SHORT,
                  devices[d], devices[d]);
    struct text files[2] = {0};
    struct error err;
    assert_true(file_load("cpu.dat", MIB, &files[0], &err) && file_load("cuda.dat", MIB, &files[1], &err));
    assert_int_equal(files[0].size, files[1].size);
    int32_t header[2], entries;
    memcpy(&entries, files[0].data, 4);
    for (size_t at = 4; entries--; at += 4 * (size_t)header[1]) {
        memcpy(header, files[0].data + at, 4);
        at += 4 + (size_t)header[0] + sizeof header;
        memcpy(header, files[0].data + at - sizeof header, sizeof header);
        float values[2][2048];
        assert_in_range(header[1], 1, COUNT_OF(values[0]));
        for (int d = 0; d < 2; d++)
            memcpy(values[d], files[d].data + at, 4 * (size_t)header[1]);
        assert_true(relative_error(values[1], values[0], header[1]) < 0.03);
    }
    text_free(&files[0]);
    text_free(&files[1]);
}

TEST(calibration_gains_as_much)
{
    static const char *const jobs[] = {"Q3_K_M", "--target-bpw 4 --fold-scales"};
    for (size_t i = 0; i < COUNT_OF(jobs); i++) {
        double klds[2];
        for (int d = 0; d < 2; d++) {
            expect_ok("ingot-quantize --force --device %s " FITTED " $TINY q.gguf %s >log && "
                      "ingot-perplexity --json -m q.gguf --reference $TINY -f $SAMPLE",
                      devices[d], jobs[i]);
            klds[d] = last_number("kld_mean");
        }
        expect_near(jobs[i], klds, 0.1);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scratch_test(scores_are_the_cpu_s),
        scratch_test(references_the_trace_and_self_extend_work),
        scratch_test(an_importance_matrix_is_the_cpu_s),
        scratch_test(calibration_gains_as_much),
    };
    return cmocka_run_group_tests_name("commands on a GPU", tests, NULL, NULL);
}
