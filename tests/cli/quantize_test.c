/* ingot-quantize: mixes, rules, importance matrices and reproducibility. */
#include "formats/gguf.h"
#include "tests/support/fixture.h"

#include <math.h>

#define PLAN "ingot-quantize --dry-run --json "
#define UP "blk.0.ffn_up_exps.weight"

enum { IMATRIX_VALUES = FIXTURE_EXPERTS * FIXTURE_WIDTH };

static void expect_type(const char *tensor, const char *type)
{
    assert_string_equal(last_tensor_text(tensor, "type"), type);
}

TEST(a_named_mix_and_its_spellings)
{
    expect_ok(PLAN "$TINY q4_k");
    expect_type("blk.0.attn_v.weight", "Q4_K");
    expect_type("blk.1.attn_v.weight", "Q6_K");
    expect_type("blk.1.ffn_down_exps.weight", "Q6_K");
    expect_type("token_embd.weight", "Q6_K");
    expect_type("blk.0.ffn_gate_inp.weight", "F32");
    double planned = last_number("bytes");

    expect_ok("ingot-convert $TINY in.gguf && ingot-quantize in.gguf 15 2 && test $(stat -c %%s "
              "ggml-model-Q4_K_M.gguf) = %.0f",
              planned);
    expect_key("ggml-model-Q4_K_M.gguf", "general.file_type", "15");
    expect_ok("ingot-quantize in.gguf copy.gguf COPY && cmp in.gguf copy.gguf");
    expect_usage("'IQ5_M' is not a type that can be written", "ingot-quantize in.gguf out.gguf IQ5_M");
    expect_usage("IQ2_S in IQ2_M needs --imatrix", "ingot-quantize in.gguf out.gguf IQ2_M");
    expect_usage("Q2_K_S needs --imatrix", "ingot-quantize in.gguf out.gguf Q2_K_S");
}

TEST(bytes_do_not_depend_on_route_threads_or_instruction_set)
{
    expect_ok("ingot-convert $TINY in.gguf && ingot-quantize in.gguf expected.gguf Q3_K_M 1");
    for (enum isa isa = 0; isa <= isa_best(); isa++)
        expect_ok("ingot-quantize --force --isa %s $TINY found.gguf Q3_K_M %d && cmp found.gguf expected.gguf",
                  isa_name(isa), 2 + isa);
}

TEST(rows_that_a_block_does_not_divide_fall_back)
{
    save_model("m", JSON({"intermediate_size" : 100}));
    expect(0, "get a fallback type", PLAN "m Q4_K_S");
    expect_type("blk.0.attn_q.weight", "Q5_0");
    expect_type("blk.0.attn_v.weight", "Q5_1");
    expect_type("blk.0.ffn_down.weight", "F16");
    expect_type("output.weight", "Q8_0");
    assert_string_equal(last_tensor_text("blk.0.attn_q.weight", "wanted_type"), "Q4_K");
    double bits = 8.5 * 65536 + 5.5 * (65536 + 2 * (10240 + 12800)) + 6 * 4096 + 16 * 12800 + 32 * 320;
    assert_float_equal(last_number("bits_per_weight"), bits / last_number("weights"), 1e-6);
    expect_ok("ingot-quantize m out.gguf Q4_K_S && ingot-perplexity -m out.gguf --reference m -f $SAMPLE -c 32 "
              "--chunks 2 --max-kld 0.05");
}

TEST(type_rules)
{
    write_text("rules.txt", "\xEF\xBB\xBF"
                            "attn_k=q5_1\r\n  attn_=Q3_K\r\n");
    expect_ok(PLAN "--tensor-type 'BLK\\.1\\..*down=q4_k' --tensor-type-file rules.txt --tensor-type embd=q2_k "
                   "--output-tensor-type f16 $TINY Q4_K_M");
    expect_type("blk.1.ffn_down_exps.weight", "Q4_K"); /* the rule wins though it names the base type */
    expect_type("blk.0.attn_k.weight", "Q5_1");
    expect_type("blk.1.attn_v.weight", "Q3_K");
    expect_type("blk.0.attn_norm.weight", "F32");
    expect_type("token_embd.weight", "F16");

    expect_ok(PLAN "--pure --token-embedding-type q8_0 $TINY Q4_K_M");
    expect_type("blk.1.attn_v.weight", "Q4_K");
    expect_type("token_embd.weight", "Q8_0");
    save_model("m", "{}");
    expect_ok(PLAN "--leave-output-tensor m Q4_0");
    expect_type("output.weight", "BF16");

    expect_usage("matches no weight matrix", "ingot-quantize --tensor-type ffn_dwon=q8_0 $TINY out.gguf Q4_0");
    expect_usage("matches no weight matrix", "ingot-quantize --tensor-type attn_norm=q8_0 $TINY out.gguf Q4_0");
    expect_usage("missing closing parenthesis", "ingot-quantize --tensor-type '(=q8_0' $TINY out.gguf Q4_0");
    expect_usage("'q9' is not a tensor type", "ingot-quantize --tensor-type attn=q9 $TINY out.gguf Q4_0");
    expect_usage("expected REGEX=TYPE", "ingot-quantize --tensor-type attn $TINY out.gguf Q4_0");
}

TEST(quantizing_twice_must_be_asked_for)
{
    save_model("m", "{}");
    expect_ok("ingot-quantize m q8.gguf Q8_0");
    expect_refusal("is already Q8_0", "ingot-quantize q8.gguf out.gguf Q4_0");
    expect_ok("ingot-quantize --allow-requantize q8.gguf q4.gguf Q4_0 && ingot-quantize q4.gguf f32.gguf F32");
    expect_ok("ingot-perplexity -m q4.gguf --arithmetic exact --reference f32.gguf -f $SAMPLE -c 32 --chunks 1 "
              "--max-kld 1e-7");
}

TEST(splitting_and_pruning_while_quantizing)
{
    save_model("m", "{}");
    expect_ok("ingot-quantize m whole.gguf Q8_0 && ingot-quantize --split-max-size 120K m s.gguf Q8_0");
    expect_ok("ingot-convert s-00001-of-00003.gguf merged.gguf && cmp merged.gguf whole.gguf");
    expect_ok(
        "ingot-convert m f --split-max-tensors 6 && ingot-quantize --keep-split f-00001-of-00004.gguf k.gguf Q8_0");
    expect_ok("ingot-convert k-00001-of-00004.gguf merged.gguf --force && cmp merged.gguf whole.gguf");

    expect_ok("ingot-quantize --prune-layers 0 whole.gguf pruned.gguf COPY && ingot-perplexity -m pruned.gguf -f "
              "$SAMPLE -c 8 --chunks 1");
    expect_key("pruned.gguf", "llama.block_count", "1");
    expect_usage("some, not all, of the layers 0 to 1", "ingot-quantize --prune-layers 0,1 m out.gguf Q8_0");
    expect_usage("some, not all", "ingot-quantize --prune-layers 2 m out.gguf Q8_0");
}

/* One entry, in both formats. The GGUF also has a signed tensor, as some builds of llama-imatrix write them. */
static void save_imatrix(const char *name, const float *values, int32_t count, const float counts[FIXTURE_EXPERTS])
{
    struct text file = {0};
    text_add(&file, (int32_t[]){1, (int32_t)strlen(name)}, 8);
    text_add_string(&file, name);
    text_add(&file, (int32_t[]){1, count}, 8);
    text_add(&file, values, 4 * (size_t)count);
    write_file("i.dat", file.data, file.size);

    struct meta meta = {0};
    meta_add_string(meta_put(&meta, "imatrix.datasets", META_STRING, true), span_of("text"));
    meta_set_u32(&meta, "imatrix.chunk_count", 7);
    meta_set_string(&meta, "general.type", span_of("imatrix"));
    char *sums_name = alloc_printf("%s.in_sum2", name), *counts_name = alloc_printf("%s.counts", name);
    struct shape sums = shape_of(2, count / FIXTURE_EXPERTS, FIXTURE_EXPERTS, 1),
                 per_expert = shape_of(2, 1, FIXTURE_EXPERTS, 1);
    file.size = 0;
    gguf_add_counts(&file, 3, meta.count);
    gguf_add_keys(&file, &meta);
    gguf_add_tensor(&file, sums_name, &sums, TYPE_F32, 0);
    gguf_add_tensor(&file, counts_name, &per_expert, TYPE_F32, 4 * (int64_t)count);
    gguf_add_tensor(&file, UP ".in_sum", &per_expert, TYPE_F32, 4 * (int64_t)count + GGUF_ALIGNMENT);
    text_add(&file, (char[GGUF_ALIGNMENT]){0}, -file.size % GGUF_ALIGNMENT);
    text_add(&file, values, 4 * (size_t)count);
    text_add(&file, counts, sizeof(float[FIXTURE_EXPERTS]));
    text_add(&file, (char[GGUF_ALIGNMENT]){0}, -file.size % GGUF_ALIGNMENT);
    text_add(&file, (float[FIXTURE_EXPERTS]){-1, NAN}, sizeof(float[FIXTURE_EXPERTS]));
    write_file("i.gguf", file.data, file.size);
    free(counts_name);
    free(sums_name);
    meta_free(&meta);
    text_free(&file);
}

/* Quantizes with an importance matrix. Bit e of the result says whether expert e of UP differs from `plain.gguf`'s,
 * and the bit above them whether anything else does. */
static int changed_experts(const char *options)
{
    expect_ok("ingot-quantize --force %s m weighted.gguf Q5_1", options);
    struct store stores[2] = {0};
    struct meta metas[2] = {0};
    struct file_set files = {0};
    struct error err;
    assert_true(gguf_read_set("plain.gguf", &files, &metas[0], &stores[0], &err) &&
                gguf_read_set("weighted.gguf", &files, &metas[1], &stores[1], &err));
    int changed = 0;
    for (int i = 0; i < stores[0].count; i++) {
        const struct stored_tensor *a = &stores[0].tensors[i], *b = &stores[1].tensors[i];
        int64_t size = type_bytes(a->type, a->shape.dims[0] * a->shape.dims[1]);
        char *bytes = alloc_zeroed(2, (size_t)size);
        for (int e = 0; e < a->shape.dims[2]; e++) {
            assert_true(file_read(a->file, a->offset + e * size, size, bytes, &err) &&
                        file_read(b->file, b->offset + e * size, size, bytes + size, &err));
            changed |= (memcmp(bytes, bytes + size, (size_t)size) != 0)
                       << (strcmp(a->name, UP) == 0 ? e : FIXTURE_EXPERTS);
        }
        free(bytes);
    }
    for (int i = 0; i < 2; i++) {
        store_free(&stores[i]);
        meta_free(&metas[i]);
    }
    file_set_close(&files);
    return changed;
}

TEST(an_expert_that_calibration_never_reached_falls_back_alone)
{
    float values[IMATRIX_VALUES];
    for (int i = 0; i < IMATRIX_VALUES; i++) /* many importances are zero, and all of expert 1's */
        values[i] = i / FIXTURE_WIDTH == 1 ? 0 : (float)(i % 5 * (i % 3));
    save_imatrix(UP, values, IMATRIX_VALUES, (float[]){10, 0, 3});
    save_model("m", MIXTRAL);
    expect_ok("ingot-quantize m plain.gguf Q5_1");

    assert_int_equal(changed_experts("--imatrix i.gguf"), 5);
    assert_true(last_printed("covers 1 of 16 matrices") && last_printed("reached 2 of 3 expert matrices"));
    expect_key("weighted.gguf", "quantize.imatrix.chunks_count", "7");
    expect_key("weighted.gguf", "quantize.imatrix.entries_count", "1");
    expect_ok("ingot-inspect --validate i.gguf");
    expect_ok("tail -c 100000 weighted.gguf >from-gguf");
    assert_int_equal(changed_experts("--imatrix i.dat"), 5);
    expect_ok("tail -c 100000 weighted.gguf | cmp - from-gguf");

    assert_int_equal(changed_experts("--imatrix i.dat --include-weights ffn_up"), 5);
    assert_int_equal(changed_experts("--imatrix i.dat --include-weights attn"), 0);
    assert_int_equal(changed_experts("--imatrix i.dat --exclude-weights ffn_up"), 0);
}

TEST(a_layer_keeps_its_importance_when_an_earlier_one_is_pruned)
{
    expect_ok("ingot-imatrix -m $TINY -f $SAMPLE --chunks 2 -o i.gguf && "
              "ingot-quantize --pure --imatrix i.gguf $TINY whole.gguf Q4_0 && "
              "ingot-quantize --pure --imatrix i.gguf --prune-layers 0 $TINY pruned.gguf Q4_0");
    expect_ok("ingot-inspect --digests whole.gguf | sed -n 's/ blk.1./ /p' >kept && grep -q exps kept && "
              "ingot-inspect --digests pruned.gguf | sed -n 's/ blk.0./ /p' | cmp - kept");
}

static void expect_imatrix_refused(const char *message)
{
    expect_refusal(message, "ingot-quantize --imatrix i.gguf m out.gguf Q4_0");
    expect_refusal(message, "ingot-quantize --imatrix i.dat m out.gguf Q4_0");
}

TEST(a_bad_importance_matrix_is_refused)
{
    float values[IMATRIX_VALUES] = {1, 2}, counts[FIXTURE_EXPERTS] = {1, 1, 1};
    save_model("m", MIXTRAL);
    save_imatrix(UP, values, IMATRIX_VALUES / 2, counts);
    expect_imatrix_refused("has 96 values, expected 192");
    save_imatrix("blk.9.other.weight", values, IMATRIX_VALUES, counts);
    expect_imatrix_refused("no entry for any matrix");
    expect_ok("truncate -s -20 i.gguf i.dat");
    expect_imatrix_refused("is cut short");
    values[131] = INFINITY;
    save_imatrix(UP, values, IMATRIX_VALUES, counts);
    expect_imatrix_refused("value 131 is inf");
    expect_refusal("is not an importance matrix", "ingot-quantize --imatrix $SAMPLE m out.gguf Q4_0");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scratch_test(a_named_mix_and_its_spellings),
        scratch_test(bytes_do_not_depend_on_route_threads_or_instruction_set),
        scratch_test(rows_that_a_block_does_not_divide_fall_back),
        scratch_test(type_rules),
        scratch_test(quantizing_twice_must_be_asked_for),
        scratch_test(splitting_and_pruning_while_quantizing),
        scratch_test(an_expert_that_calibration_never_reached_falls_back_alone),
        scratch_test(a_layer_keeps_its_importance_when_an_earlier_one_is_pruned),
        scratch_test(a_bad_importance_matrix_is_refused),
    };
    return cmocka_run_group_tests_name("quantize", tests, NULL, NULL);
}
