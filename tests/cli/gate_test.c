/* The gate catches and locates planted faults, passes clean files, and reports. */
#include "converters/reader.h"
#include "tests/support/fixture.h"

#include <fcntl.h>
#include <unistd.h>

#define SHORT " -f $SAMPLE -c 64 --chunks 4 "
#define GATE "ingot-perplexity --gate" SHORT

enum harm { SWAP_WITH_NEXT, SWAP_NIBBLES, ZERO_BLOCK, RANDOM_BLOCK, ZERO_ALL, TRANSPOSE, DOUBLE };

static void harm_bytes(uint8_t *bytes, const struct view *view, enum harm harm)
{
    int64_t size = view->rows * view_row_bytes(view), block = type_traits[view->type].bytes;
    uint8_t *copy = memcpy(alloc_zeroed((size_t)size, 1), bytes, (size_t)size), *row = bytes + 7 * view_row_bytes(view);
    uint64_t seed = 3;
    for (int64_t i = 0; i < size; i++) {
        if (harm == SWAP_WITH_NEXT) {
            bytes[i] = bytes[size + i];
            bytes[size + i] = copy[i];
        }
        if (harm == SWAP_NIBBLES && i % block >= 2) /* past the scale */
            bytes[i] = (uint8_t)(copy[i] << 4 | copy[i] >> 4);
        if (harm == ZERO_ALL)
            bytes[i] = 0;
        if (harm == TRANSPOSE)
            bytes[i] = copy[(i / block % view->columns * view->rows + i / block / view->columns) * block + i % block];
        if (harm == DOUBLE && i % block == 0)
            *(float *)(bytes + i) *= 2;
        if (i < block && (harm == ZERO_BLOCK || (harm == RANDOM_BLOCK && i >= 2)))
            row[i] = harm == ZERO_BLOCK ? 0 : (uint8_t)random_bits(&seed);
    }
    free(copy);
}

/* Copies a GGUF to "bad.gguf", and harms one matrix there. */
static void plant(const char *clean, enum role role, int layer, int expert, enum harm harm)
{
    struct model model = {0};
    struct error err;
    expect_ok("cp %s bad.gguf", clean);
    assert_true(model_open(&model, "bad.gguf", &(struct read_options){.reporter = &(struct reporter){0}}, &err));
    const struct view *view = &model_weight(&model, role, layer)->views[expert];
    int64_t size = (harm == SWAP_WITH_NEXT ? 2 : 1) * view->rows * view_row_bytes(view);
    uint8_t *bytes = alloc_zeroed((size_t)size, 1);
    assert_true(file_read(view->file, view->offset, size, bytes, &err));
    harm_bytes(bytes, view, harm);
    int fd = open("bad.gguf", O_WRONLY);
    assert_int_equal(pwrite(fd, bytes, (size_t)size, view->offset), size);
    close(fd);
    free(bytes);
    model_close(&model);
}

static void expect_caught(const char *reference, const char *finding, const char *place)
{
    expect(3, finding, GATE "-m bad.gguf --reference %s", reference);
    assert_true(last_printed(place));
}

TEST(faults_in_weights_are_caught_and_located)
{
    expect_ok("ingot-quantize --pure $TINY q.gguf Q4_0 && ingot-convert $TINY f.gguf");
    plant("q.gguf", T_EXP_DOWN, 1, 2, SWAP_WITH_NEXT);
    expect_caught("$TINY", "blk.1.ffn_down_exps.weight, expert 2: is unrelated", "arises in the FFN of layer 1");
    assert_true(last_printed("expert 3: is unrelated") && last_printed("with 2 findings"));
    plant("q.gguf", T_V, 0, 0, SWAP_NIBBLES);
    expect_caught("$TINY", "blk.0.attn_v.weight: is unrelated", "arises in the attention of layer 0");
    plant("q.gguf", T_EXP_UP, 0, 5, ZERO_ALL);
    expect_caught("$TINY", "blk.0.ffn_up_exps.weight, expert 5: is all zeros", "arises in the FFN of layer 0");
    plant("f.gguf", T_ATTN_OUT, 1, 0, TRANSPOSE);
    expect_caught("$TINY", "blk.1.attn_output.weight: is unrelated", "arises in the attention of layer 1");
    plant("q.gguf", T_FFN_NORM, 1, 0, DOUBLE);
    expect_caught("$TINY", "blk.1.ffn_norm.weight: has an error of 1,", "arises in the FFN of layer 1");
    plant("q.gguf", T_EMBEDDING, NO_LAYER, 0, RANDOM_BLOCK);
    expect_caught("$TINY", "token_embd.weight: the block at row 7, column", "Gate passed: mean KL");

    expect_ok("ingot-quantize --calibrate $SAMPLE -c 64 --chunks 4 --fold-scales $TINY c.gguf Q4_0");
    plant("c.gguf", T_EXP_GATE, 0, 0, SWAP_WITH_NEXT);
    expect_caught("$TINY", "blk.0.ffn_gate_exps.weight, expert 1: is unrelated", "arises in the FFN of layer 0");
}

TEST(one_corrupt_block_in_an_unrouted_expert_is_found)
{
    /* Ties go to the first experts, so a router of zeros never chooses the last. */
    struct fixture fixture = fixture_new(MIXTRAL);
    struct fixture_tensor *router = fixture_find(&fixture, "model.layers.1.block_sparse_moe.gate.weight");
    memset(router->values, 0, (size_t)shape_size(&router->shape) * sizeof(float));
    fixture_save(&fixture, "m", 1);
    expect_ok("ingot-quantize m q.gguf Q4_0 && " GATE "-m q.gguf --reference m | grep KLD >clean");
    for (enum harm harm = ZERO_BLOCK; harm <= RANDOM_BLOCK; harm++) {
        plant("q.gguf", T_EXP_UP, 1, 2, harm);
        expect_caught("m", "blk.1.ffn_up_exps.weight, expert 2: the block at row 7, column 0",
                      "expert 2 (0 tokens routed)");
        expect_ok(GATE "-m bad.gguf --reference m --no-audit | grep KLD | cmp - clean");
    }
}

TEST(faults_in_metadata_are_caught_and_named)
{
    static const char *const faults[][2] = {
        {"--override-kv qwen3moe.rope.freq_base=float:11000", "rope base is 11000, but 10000 in the reference"},
        {"--override-kv qwen3moe.rope.scaling.factor=float:1.01", "rope scaling of pair 0 is 1.01, but 1 in"},
        {"--override-kv qwen3moe.expert_used_count=int:3", "experts used is 3, but 2 in"},
        {"--override-kv qwen3moe.attention.layer_norm_rms_epsilon=float:1e-5", "norm epsilon is 1e-05, but 1e-06"},
        {"--override-kv tokenizer.ggml.pre=str:llama-bpe", "the built-in text becomes ["},
        {"--override-kv tokenizer.ggml.add_bos_token=bool:true", "(BOS) is 0, but -1"},
        {"--override-kv tokenizer.ggml.eos_token_id=int:7", "(EOS) is 7, but 0"},
    };
    expect_ok("ingot-quantize $TINY q.gguf Q8_0");
    for (size_t i = 0; i < COUNT_OF(faults); i++) {
        expect_ok("ingot-convert --force q.gguf bad.gguf %s", faults[i][0]);
        expect_caught("$TINY", faults[i][1], "Gate passed: weights audit");
    }
    expect_ok("ingot-quantize --force --prune-layers 1 $TINY bad.gguf Q8_0");
    expect(3, "layers is 1, but 2", GATE "-m bad.gguf --reference $TINY");

    json_decref(save_recorded("deepseek-v3.json"));
    expect_ok("ingot-convert --force m bad.gguf --remove-kv deepseek2.expert_gating_func");
    expect_caught("m", "expert gating is \"softmax\", but \"sigmoid\"", "arises in the FFN");
}

TEST(a_wrong_pool_count_is_caught)
{
    expect_ok("ingot-quantize --threadpool-count 1 $TINY x AMXINT4");
    expect(3, "cut for a --threadpool-count of 1, not 2",
           GATE "-m $TINY --experts x --reference $TINY --threadpool-count 2");
    expect(0, "Gate passed: thread pool audit", GATE "-m $TINY --experts x --reference $TINY --threadpool-count 1");
}

TEST(clean_files_pass)
{
    static const char *const jobs[] = {
        "BF16",
        "Q8_0",
        "Q4_K_M",
        "Q2_K",
        "--imatrix i IQ1_S",
        "--imatrix i IQ3_XXS",
        "TQ2_0",
        "MXFP4_MOE",
        "AMXINT4",
        "AMXINT8",
        "GPTQ_INT4",
        "RAWINT4",
        "W4A16",
        "FP8",
        "MARLIN",
        "--imatrix i --fold-scales Q4_0",
        "--calibrate $SAMPLE -c 64 --chunks 4 Q2_K",
    };
    expect_ok("ingot-imatrix -m $TINY" SHORT "-o i");
    for (size_t i = 0; i < COUNT_OF(jobs); i++)
        expect(0, "Gate passed: weights audit",
               "ingot-quantize $TINY out%zu %s --verify $SAMPLE --verify-chunks 1 --max-kld 20", i, jobs[i]);
}

TEST(each_limit_gates)
{
    expect_ok("ingot-quantize $TINY q.gguf Q3_K_S");
    expect(0, "Gate passed: top-token agreement",
           GATE "-m q.gguf --reference $TINY --max-kld-p99 2 --min-same-top 0.5");
    expect(3, "MISSED: 99th percentile", GATE "-m q.gguf --reference $TINY --max-kld-p99 0.01");
    assert_true(last_printed("Same experts") && last_printed("The weights furthest"));
    expect(3, "gate missed: top-token", GATE "-m q.gguf --reference $TINY --min-same-top 0.999 --json");
    const json_t *layer = json_array_get(json_object_get(last_json(), "layers"), 1);
    assert_in_range(100 * json_real_value(json_object_get(layer, "routing_agreement")), 60, 99);
    expect_usage("from 0 to 1", GATE "-m q.gguf --reference $TINY --min-same-top 95");
}

TEST(quantize_verifies_what_it_wrote)
{
    expect(3, "Gate MISSED",
           "ingot-quantize $TINY set Q2_K,Q8_0 --verify $SAMPLE --verify-chunks 2 --max-kld 0.005 --markdown t.md");
    expect_ok("grep -c 'Q2.*missed' t.md && grep -c 'Q8.*passed' t.md");
    expect(
        0, "Gate passed",
        "cat $SAMPLE | ingot-quantize $TINY s.gguf Q8_0 --split-max-tensors 9 --verify /dev/stdin --verify-chunks 1");
    expect_refusal("has 0 tokens", ": >empty && ingot-quantize $TINY out.gguf Q8_0 --verify empty");
    expect_refusal("t.md: already exists", "ingot-quantize $TINY out.gguf Q8_0 --verify $SAMPLE --markdown t.md");
    expect_usage("need --verify", "ingot-quantize $TINY out.gguf Q8_0 --max-kld 1");
    expect(1, "is the input", "ingot-quantize $TINY x.gguf Q8_0 --verify $SAMPLE --html x.gguf --force");
    expect_ok("ingot-inspect --validate x.gguf");
}

TEST(a_stored_reference_gives_the_live_one_s_figures)
{
    expect_ok("ingot-quantize $TINY q.gguf Q4_0 && ingot-perplexity -m $TINY" SHORT "--save-reference ref && " GATE
              "-m q.gguf --reference $TINY | grep -v Gate >live && gzip <$SAMPLE >text.gz");
    expect_ok("ingot-perplexity -m q.gguf -f text.gz --reference ref --memory 1 | cmp - live");
    expect(0, "2 chunks of 64", "ingot-perplexity -m q.gguf -f $SAMPLE --reference ref --chunks 2");
    expect_ok("ingot-convert q.gguf bad.gguf --override-kv qwen3moe.rope.freq_base=float:11000");
    expect(3, "rope base is 11000", GATE "-m bad.gguf --reference ref");
    assert_true(last_printed("Gate skipped: weights audit"));

    expect(1, "was made from another text",
           "(cat $SAMPLE; echo more) >other && ingot-perplexity -m q.gguf -f other --reference ref");
    expect(1, "was made with a context of 64", "ingot-perplexity -m q.gguf -f $SAMPLE --reference ref -c 32");
    expect(1, "has only 4 chunks", "ingot-perplexity -m q.gguf -f $SAMPLE --reference ref --chunks 5");
    expect_ok("ingot-convert --force q.gguf bad.gguf --override-kv tokenizer.ggml.add_bos_token=bool:true");
    expect(1, "was made with another tokenizer", GATE "-m bad.gguf --reference ref");
    save_model("wide", JSON({"vocab_size" : 1056}));
    expect(1, "they cannot be compared", GATE "-m wide --reference ref");
    expect(1, "of version 2",
           "ingot-convert ref new --override-kv ingot.reference.version=int:2 && " GATE "-m q.gguf --reference new");
    expect(1, "ref: already exists", "ingot-perplexity -m $TINY" SHORT "--save-reference ref");
    expect(1, "is the input", "ingot-perplexity -m q.gguf -f other --save-reference other --force");
}

TEST(a_reference_of_version_1_still_opens)
{
    json_decref(save_recorded("qwen3.json"));
    expect_ok("ingot-perplexity -m m -f $SAMPLE --reference $TINY/../reference-1.gguf --json --max-kld 1e-6");
    assert_int_equal(last_number("tokens_scored"), 14);
}

TEST(logits_files)
{
    expect_ok("ingot-quantize $TINY q.gguf Q4_0 && ingot-perplexity -m $TINY" SHORT "--kl-divergence-base base");
    expect_ok("ingot-perplexity -m q.gguf --reference $TINY --json" SHORT);
    double kld = last_number("kld_mean"), top = last_number("same_top"), ppl = last_number("ppl");
    expect_ok("ingot-perplexity -m q.gguf --kl-divergence-base base --kl-divergence --json --max-kld 1");
    assert_float_equal(last_number("kld_mean") / kld, 1, 0.01);
    assert_float_equal(last_number("ppl") / ppl, 1, 1e-5);
    assert_float_equal(last_number("same_top"), top, 0.01);
    expect(0, "Mean    KLD", "ingot-perplexity -m q.gguf --kl-divergence-base base --kl-divergence" SHORT);
    expect(1, "from another text",
           "tail -c +9 $SAMPLE >t && ingot-perplexity -m q.gguf --kl-divergence-base base --kl-divergence -f t");
    expect(1, "did not finish",
           "head -c 99999 base >cut && ingot-perplexity -m q.gguf --kl-divergence-base cut --kl-divergence");
    expect(1, "is not a logits file", "ingot-perplexity -m q.gguf --kl-divergence-base t --kl-divergence");
    expect_usage("needs --kl-divergence-base", "ingot-perplexity -m q.gguf --kl-divergence" SHORT);
}

/* The demo model recalls nothing. tests/acceptance has a model that does. */
TEST(passkey)
{
    expect(3, "passkey found at 0 of 5 depths in 300 tokens", "ingot-perplexity -m $TINY --passkey 300");
    assert_true(last_printed("the key at 75% of the text is lost"));
    expect(0, "Gate skipped: passkey", "ingot-perplexity -m $TINY --reference $TINY --passkey 300");

    /* Within one block, self-extend moves nothing. */
    expect_ok("key='ingot-perplexity -m $TINY --passkey 300 --json'; eval $key >plain; eval $key -gan 4 >one; "
              "eval $key -gan 4 -gaw 64 >many; cmp plain one && test -s many && ! cmp plain many");
    expect_usage("must divide", "ingot-perplexity -m $TINY --passkey 300 -gan 3");
    expect_usage("--passkey must be", "ingot-perplexity -m $TINY --passkey 5");
}

TEST(reports_keep_names_as_text)
{
    expect_ok("ingot-quantize $TINY '<i>&|*.gguf' Q4_0 && ingot-convert $TINY f.gguf --override-kv "
              "qwen3moe.rope.freq_base=float:9");
    expect(3, "", GATE "-m '<i>&|*.gguf' -m f.gguf --reference $TINY --junit r.xml --markdown r.md --html r.html");
    expect(0, "name=\"f.gguf\" tests=\"4\" failures=\"1\"", "cat r.xml");
    assert_true(last_printed("&#60;i&#62;&#38;|*.gguf") && last_printed("rope base is 9"));
    expect(0, "| \\<i\\>\\&\\|\\*.gguf | 1.", "cat r.md");
    expect(0, "layer 1, expert 5: ", "cat r.html");
    assert_true(last_printed("Size against divergence") && last_printed("Error by layer") && !last_printed("<i>"));
    expect(1, "r.md: already exists", GATE "-m f.gguf --reference $TINY --markdown r.md");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scratch_test(faults_in_weights_are_caught_and_located),
        scratch_test(one_corrupt_block_in_an_unrouted_expert_is_found),
        scratch_test(faults_in_metadata_are_caught_and_named),
        scratch_test(a_wrong_pool_count_is_caught),
        scratch_test(clean_files_pass),
        scratch_test(each_limit_gates),
        scratch_test(quantize_verifies_what_it_wrote),
        scratch_test(a_stored_reference_gives_the_live_one_s_figures),
        scratch_test(a_reference_of_version_1_still_opens),
        scratch_test(logits_files),
        scratch_test(passkey),
        scratch_test(reports_keep_names_as_text),
    };
    return cmocka_run_group_tests_name("gate", tests, NULL, NULL);
}
