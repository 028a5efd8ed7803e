/* ingot-imatrix: its sums and counts, merging, copies, reports, and what it refuses. */
#include "converters/reader.h"
#include "formats/imatrix.h"
#include "tests/support/fixture.h"
#include "verify/corpus.h"

#include <math.h>

#define CONTEXT 32
#define TEXT "-f $SAMPLE -c 32"
#define SHORT TEXT " --chunks 2"
#define MOST_VALUES (FIXTURE_EXPERTS * FIXTURE_FF)

#define EXPERTS_UP "blk.0.ffn_up_exps.weight"

struct numbers {
    float values[MOST_VALUES];
    int64_t count; /* 0 if there is no such tensor */
};

static struct numbers read_numbers(const char *path, const char *name)
{
    struct file_set files = {0};
    struct imatrix imatrix = {0};
    struct numbers numbers = {0};
    struct error err;
    assert_true(imatrix_open(&imatrix, path, &files, &err));
    const struct stored_tensor *tensor = store_find(&imatrix.store, name);
    numbers.count = tensor ? shape_size(&tensor->shape) : 0;
    assert_in_range(numbers.count, 0, MOST_VALUES);
    assert_true(!tensor || file_read(tensor->file, tensor->offset, 4 * numbers.count, numbers.values, &err));
    imatrix_close(&imatrix);
    file_set_close(&files);
    return numbers;
}

static void expect_close(const char *path, const char *other, const char *name)
{
    struct numbers found = read_numbers(path, name), expected = read_numbers(other, name);
    assert_true(expected.count > 0 && found.count == expected.count);
    assert_true(relative_error(found.values, expected.values, found.count) < 1e-6);
}

static struct corpus tokens_of(const char *folder, int chunks)
{
    struct model model = {0};
    struct corpus corpus = {0};
    struct error err;
    assert_true(model_open(&model, folder, &(struct read_options){.reporter = &(struct reporter){0}}, &err));
    assert_true(corpus_load(&corpus, &(struct corpus_options){getenv("SAMPLE"), false, CONTEXT, chunks}, &model, &err));
    model_close(&model);
    return corpus;
}

static void fill(struct fixture *fixture, const char *name, float value)
{
    struct fixture_tensor *tensor = fixture_find(fixture, name);
    for (int64_t i = 0; i < shape_size(&tensor->shape); i++)
        tensor->values[i] = value;
}

/* Layer 0 of this model adds nothing by attention and has gains of 1, so its attention and its experts both read the
 * normed embedding. Its router prefers expert 0 or 2 by the sign of channel 0, and never expert 1. */
static struct fixture transparent_model(void)
{
    struct fixture fixture = fixture_new(MIXTRAL);
    patch(fixture.config, JSON({"num_experts_per_tok" : 1, "rms_norm_eps" : 1e-5}));
    fill(&fixture, "model.layers.0.self_attn.o_proj.weight", 0);
    fill(&fixture, "model.layers.0.input_layernorm.weight", 1);
    fill(&fixture, "model.layers.0.post_attention_layernorm.weight", 1);
    fill(&fixture, "model.layers.0.block_sparse_moe.gate.weight", 0);
    float *router = fixture_find(&fixture, "model.layers.0.block_sparse_moe.gate.weight")->values;
    router[0] = 1;
    router[2 * FIXTURE_WIDTH] = -1;
    return fixture;
}

static void save_transparent_model(const char *folder)
{
    struct fixture fixture = transparent_model();
    fixture_save(&fixture, folder, 1);
}

TEST(sums_and_counts_are_those_of_the_inputs)
{
    struct fixture fixture = transparent_model();
    const float *embedding = fixture_find(&fixture, "model.embed_tokens.weight")->values;
    save_transparent_model("m");
    struct corpus corpus = tokens_of("m", 3);
    float all[FIXTURE_WIDTH] = {0}, routed[FIXTURE_EXPERTS * FIXTURE_WIDTH] = {0}, counts[FIXTURE_EXPERTS] = {0};
    for (int t = 0; t < 3 * CONTEXT; t++) {
        const float *x = embedding + corpus.tokens[t] * FIXTURE_WIDTH;
        int expert = x[0] >= 0 ? 0 : 2;
        float mean_square = 1e-5F;
        for (int i = 0; i < FIXTURE_WIDTH; i++)
            mean_square += x[i] * x[i] / FIXTURE_WIDTH;
        for (int i = 0; i < FIXTURE_WIDTH; i++) {
            all[i] += x[i] * x[i] / mean_square;
            routed[expert * FIXTURE_WIDTH + i] += x[i] * x[i] / mean_square;
        }
        counts[expert]++;
    }
    corpus_free(&corpus);
    fixture_save(&fixture, "m", 1);

    for (enum isa isa = 0; isa <= isa_best(); isa++) {
        expect_ok("ingot-imatrix -m m " TEXT " --chunks 3 --force --json --isa %s", isa_name(isa));
        assert_true(relative_error(read_numbers("imatrix.gguf", "blk.0.attn_v.weight.in_sum2").values, all,
                                   COUNT_OF(all)) < 1e-5);
        assert_true(relative_error(read_numbers("imatrix.gguf", EXPERTS_UP ".in_sum2").values, routed,
                                   COUNT_OF(routed)) < 1e-5);
        assert_memory_equal(read_numbers("imatrix.gguf", EXPERTS_UP ".counts").values, counts, sizeof counts);
        assert_int_equal(read_numbers("imatrix.gguf", "blk.1.attn_output.weight.counts").values[0], 3 * CONTEXT);
    }
    const json_t *tokens = json_object_get(json_array_get(json_object_get(last_json(), "expert_counts"), 0), "tokens");
    assert_int_equal(json_integer_value(json_array_get(tokens, 2)), counts[2]);
    assert_int_equal(last_number("entries"), 2 * 8);
    assert_int_equal(last_number("experts"), 2 * FIXTURE_EXPERTS);
    assert_int_equal(last_number("experts_reached"), 2 * FIXTURE_EXPERTS - 1);
    expect(0, "Coverage: 5 of 6 experts; more text", "ingot-imatrix --in-file imatrix.gguf -o again.gguf");
    assert_true(last_printed("    0    2/3            0") && last_printed("  1\n"));
}

TEST(the_file_does_not_depend_on_threads_waves_scoring_or_the_container)
{
    expect_ok("ingot-imatrix -m $TINY " TEXT " --chunks 7 --process-output -o one -t 1 && ingot-convert $TINY m.gguf");
    expect_ok("ingot-imatrix -m $TINY " TEXT " --chunks 7 --process-output -o five -t 5 --memory 1M && cmp one five");
    expect_ok("ingot-imatrix -m m.gguf " TEXT " --chunks 7 --process-output -o gguf --no-ppl && cmp one gguf");
    assert_false(last_printed("PPL"));
}

TEST(perplexity_is_that_of_ingot_perplexity)
{
    expect_ok("ingot-convert $TINY m.gguf");
    expect_ok("ingot-perplexity -m m.gguf " TEXT " --chunks 5 --arithmetic runtime --json");
    double expected = last_number("ppl");
    expect_ok("ingot-imatrix -m m.gguf " TEXT " --chunks 5 --memory 1M --json");
    assert_float_equal(last_number("ppl"), expected, 1e-4);
    expect(0, "Final estimate: PPL = ", "ingot-imatrix -m $TINY " SHORT " --force -ngl 99 -b 512 -fa on --no-mmap");
    assert_true(last_printed("[2]") && last_printed("imatrix.gguf: "));
}

TEST(the_head_has_an_entry_on_request)
{
    save_model("m", "{}");
    struct fixture fixture = fixture_new(JSON({"tie_word_embeddings" : true}));
    fixture_remove(&fixture, "lm_head.weight");
    fixture_save(&fixture, "tied", 1);
    expect_ok("ingot-imatrix -m m " SHORT " -o plain && ingot-imatrix -m m " SHORT " -o head --process-output && "
              "ingot-imatrix -m tied " SHORT " -o shared --process-output");
    assert_int_equal(read_numbers("plain", "output.weight.counts").count, 0);
    assert_int_equal(read_numbers("head", "output.weight.counts").values[0], 2 * CONTEXT);
    assert_int_equal(read_numbers("shared", "token_embd.weight.counts").values[0], 2 * CONTEXT);
    expect_ok("ingot-imatrix --in-file plain,head -o both");
    expect_close("both", "head", "output.weight.in_sum2");
}

TEST(merging_equals_one_longer_run)
{
    save_model("m", MIXTRAL);
    expect_ok("ingot-imatrix -m m " TEXT " --chunks 5 -o whole && ingot-imatrix -m m " SHORT " -o a && "
              "ingot-imatrix -m m " SHORT " --chunk 2 -o b && ingot-imatrix -m m " TEXT " --chunks 1 --chunk 4 -o c");
    expect(0, "16 entries from 5 chunks of 32", "ingot-imatrix --in-file a,b --in-file c -o merged");
    expect(0, "from 5 chunks", "ingot-imatrix --in-file a -m m " TEXT " --from-chunk 2 --chunks 3 -o resumed");
    static const char *const names[] = {"blk.1.attn_k.weight.in_sum2", "blk.1.attn_k.weight.counts",
                                        "blk.1.ffn_down_exps.weight.in_sum2", "blk.1.ffn_down_exps.weight.counts"};
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        expect_close("merged", "whole", names[i]);
        expect_close("resumed", "whole", names[i]);
    }
    expect_ok("ingot-imatrix --in-file whole -o copy && cmp whole copy");
}

TEST(the_legacy_format_holds_means)
{
    save_transparent_model("m");
    expect_ok("ingot-imatrix -m m " SHORT " -o i.gguf && ingot-imatrix -m m " SHORT " -o i.dat --output-format dat");
    struct numbers sums = read_numbers("i.gguf", EXPERTS_UP ".in_sum2"), legacy = read_numbers("i.dat", EXPERTS_UP);
    struct numbers counts = read_numbers("i.gguf", EXPERTS_UP ".counts");
    float calls = ceilf(fmaxf(counts.values[0], counts.values[2]) / CONTEXT);
    for (int i = 0; i < FIXTURE_EXPERTS * FIXTURE_WIDTH; i++) {
        float count = counts.values[i / FIXTURE_WIDTH];
        sums.values[i] = calls * (count > 0 ? sums.values[i] / count : 1);
    }
    assert_true(relative_error(legacy.values, sums.values, sums.count) < 1e-6);

    expect_ok("ingot-imatrix --in-file i.dat -c 32 -o back && ingot-imatrix --in-file i.dat,i.gguf -o mixed && "
              "ingot-imatrix --in-file i.gguf,i.gguf -o twice");
    expect_close("back", "i.gguf", "blk.1.attn_q.weight.in_sum2");
    expect_close("mixed", "twice", "blk.1.attn_q.weight.in_sum2");
    assert_int_equal(read_numbers("mixed", EXPERTS_UP ".counts").values[1], 0);
    expect(0, "will be a GGUF", "ingot-imatrix --in-file i.gguf -o misnamed.dat");
}

TEST(both_formats_improve_a_quantized_model)
{
    static const char *const options[] = {"", "--imatrix i.gguf", "--imatrix i.dat"};
    double kld[COUNT_OF(options)];
    expect_ok("ingot-imatrix -m $TINY -f $SAMPLE -c 128 --from-chunk 4 --chunks 16 --no-ppl -o i.gguf && "
              "ingot-imatrix --in-file i.gguf --output-format dat -o i.dat");
    for (size_t i = 0; i < COUNT_OF(options); i++) {
        expect_ok("ingot-quantize --force %s $TINY q.gguf Q2_K >log && "
                  "ingot-perplexity -m q.gguf --reference $TINY -f $SAMPLE -c 128 --chunks 4 --json",
                  options[i]);
        kld[i] = last_number("kld_mean");
    }
    assert_true(kld[1] < kld[0] && fabs(kld[2] / kld[1] - 1) < 0.05);
    expect_key("q.gguf", "quantize.imatrix.chunks_count", "16");
}

TEST(copies)
{
    save_model("m", "{}");
    expect_ok("ingot-imatrix -m m " TEXT " --chunks 5 --save-frequency 2 -ofreq 1 --memory 1 -o i && "
              "ingot-imatrix -m m " TEXT " --chunks 4 -o four && cmp four i.at_4");
    expect(0, "i i.at_2 i.at_4\n", "echo i*");
    expect_refusal("i.at_2: already exists", "rm i && ingot-imatrix -m m " SHORT " --save-frequency 2 -o i");
    expect_ok("ingot-imatrix -m m " TEXT " --chunks 5 -ofreq 1 --memory 1 -o i --force && cmp four i.at_4");

    /* This run fails at the first token that its first two chunks lack, and leaves the chunks before that. */
    struct corpus corpus = tokens_of("m", 3);
    struct fixture fixture = fixture_new("{}");
    float *embedding = fixture_find(&fixture, "model.embed_tokens.weight")->values;
    for (int t = 3 * CONTEXT - 1; t >= 0; t--)
        embedding[corpus.tokens[t] * FIXTURE_WIDTH] = t < 2 * CONTEXT ? 1 : NAN;
    fixture_save(&fixture, "m", 1);
    corpus_free(&corpus);
    expect(1, "is NaN", "ingot-imatrix -m m " TEXT " -ofreq 1 --memory 1 -o stopped");
    expect_ok("echo stopped*");
    assert_string_equal(last_stdout(), "stopped.at_2\n");
    expect(0, "from 2 chunks", "ingot-imatrix --in-file stopped.at_2");
}

/* A legacy file whose two entries have the mean squares 0, 0, 0, 4 and 0, 1, 1, 2. */
TEST(statistics)
{
    struct text file = {0};
    text_add(&file, (int32_t[]){2}, 4);
    for (int layer = 0; layer < 2; layer++) {
        text_add(&file, (int32_t[]){7}, 4);
        text_add_string(&file, layer ? "blk.1.w" : "blk.0.w");
        text_add(&file, (int32_t[]){2, 4}, 8);
        text_add(&file, layer ? (float[]){0, 2, 2, 4} : (float[]){0, 0, 0, 8}, 16);
    }
    write_file("i.dat", file.data, file.size);
    text_free(&file);

    expect_ok("ingot-imatrix --in-file i.dat --show-statistics --json && test ! -e imatrix.gguf");
    const json_t *entry = json_array_get(json_object_get(last_json(), "statistics"), 1);
    static const struct {
        const char *key;
        double value;
    } expected[] = {{"channels", 4},        {"sum", 4},       {"max", 2},       {"mean", 1},
                    {"deviation", 0.70711}, {"active", 0.75}, {"entropy", 1.5}, {"outliers", 0.25},
                    {"similarity", 0.8165}};
    for (size_t i = 0; i < COUNT_OF(expected); i++)
        assert_float_equal(json_number_value(json_object_get(entry, expected[i].key)), expected[i].value, 1e-4);
    expect(0, "75.00%   1.5000  25.00%  0.8165", "ingot-imatrix --in-file i.dat --show-statistics");
}

TEST(texts)
{
    save_model("m", "{}");
    expect(0, "from 2 chunks", "ingot-imatrix -m m -f default -c 32 --chunks 2 -o built-in");
    expect_ok("cat $SAMPLE | ingot-imatrix -m m -f /dev/stdin -c 32 --chunks 2 -o piped && "
              "ingot-imatrix -m m " SHORT " -o file");
    expect_close("piped", "file", "blk.1.ffn_down.weight.in_sum2");
    expect(0, "from 10 chunks",
           "yes '<|endoftext|>' | head -40 | tr -d '\\n' >special && "
           "ingot-imatrix -m m -f special -c 4 --parse-special");
    expect_refusal("needs at least", "ingot-imatrix -m m -f special -o out");
    expect_refusal("can be skipped", "ingot-imatrix -m m " TEXT " --from-chunk 1000000 -o out");
    expect_refusal("absent", "ingot-imatrix -m m -f absent -o out");
}

TEST(outputs_are_refused_before_the_work)
{
    save_model("m", "{}");
    expect_ok("cp $SAMPLE text && cp text text.partial && ingot-imatrix -m m " SHORT " -o i && cp i kept");
    expect(1, "i: already exists", "ingot-imatrix -m m -f absent -o i");
    expect(1, "is the input i", "ingot-imatrix --in-file i -o i --force");
    expect(1, "is the input text", "ingot-imatrix -m m -f text -o text --force");
    expect(1, "is the input text.partial", "ingot-imatrix -m m -f text.partial -o text --force");
    expect(1, "is the input", "ingot-imatrix -m m -f text -o m/config.json --force");
    expect(1, "cannot create", "ingot-imatrix -m m -f text -o absent/i");
    expect_refusal("cannot reserve", "ulimit -f 2; ingot-imatrix -m m " SHORT " -o out");
    expect_ok("cmp i kept && cmp text $SAMPLE && cmp text text.partial");
}

TEST(files_of_other_models_are_not_merged)
{
    save_model("m", "{}");
    save_model("wide", JSON({"intermediate_size" : 128}));
    expect_ok("ingot-quantize --prune-layers 1 m shallow F16");
    expect_ok("for m in m wide shallow; do ingot-imatrix -m $m " SHORT " -o $m.gguf || exit; done");
    expect_refusal("wide.gguf: blk.0.ffn_down.weight: has 128 values, but 96 in m.gguf",
                   "ingot-imatrix --in-file m.gguf,wide.gguf -o out");
    expect_refusal("has 128 values, but 96 in m;", "ingot-imatrix --in-file wide.gguf -m m " SHORT " -o out");
    expect_refusal("m.gguf: has 2 layers, but shallow.gguf has 1",
                   "ingot-imatrix --in-file shallow.gguf,m.gguf -o out");
    expect_refusal("is not an importance matrix", "ingot-imatrix --in-file m.gguf,$SAMPLE -o out");
    expect_refusal("is cut short", "head -c 3000 m.gguf >cut && ingot-imatrix --in-file cut -o out");
}

TEST(nan_is_an_error)
{
    struct fixture fixture = fixture_new(MIXTRAL);
    fixture_find(&fixture, "model.layers.1.self_attn.v_proj.weight")->values[0] = NAN;
    fixture_save(&fixture, "m", 1);
    expect_refusal("m: blk.1.attn_output.weight: input channel 0 is NaN",
                   "ingot-imatrix -m m " SHORT " --no-ppl -o out");
}

TEST(usage)
{
    expect_usage("expected -m MODEL and one -f TEXT, or --in-file", "ingot-imatrix -m $TINY -o out");
    expect_usage("expected -m MODEL", "ingot-imatrix " TEXT " -o out");
    expect_usage("must be gguf or dat", "ingot-imatrix -m $TINY " SHORT " -o out --output-format npz");
    expect_usage("cannot be negative", "ingot-imatrix -m $TINY " SHORT " -o out --chunk -1");
    expect_usage("-c must be", "ingot-imatrix -m $TINY -f $SAMPLE -c 0 -o out");
    expect_usage("has an empty name", "ingot-imatrix --in-file ,a -o out");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scratch_test(sums_and_counts_are_those_of_the_inputs),
        scratch_test(the_file_does_not_depend_on_threads_waves_scoring_or_the_container),
        scratch_test(perplexity_is_that_of_ingot_perplexity),
        scratch_test(the_head_has_an_entry_on_request),
        scratch_test(merging_equals_one_longer_run),
        scratch_test(the_legacy_format_holds_means),
        scratch_test(both_formats_improve_a_quantized_model),
        scratch_test(copies),
        scratch_test(statistics),
        scratch_test(texts),
        scratch_test(outputs_are_refused_before_the_work),
        scratch_test(files_of_other_models_are_not_merged),
        scratch_test(nan_is_an_error),
        scratch_test(usage),
    };
    return cmocka_run_group_tests_name("imatrix", tests, NULL, NULL);
}
