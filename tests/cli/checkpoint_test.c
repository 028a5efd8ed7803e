/* Checkpoints as people have them: the same bytes from every valid form, and a named cause for every broken one. */
#include "tests/support/fixture.h"

#include <math.h>
#include <stdio.h>

#define CONVERT "ingot-convert m --outfile out.gguf"
#define EXPERT "model.layers.%d.block_sparse_moe.experts.%d.w%d.weight"

static void convert_plain(const char *settings)
{
    save_model("m", settings);
    expect_ok("ingot-convert m --outfile expected.gguf --force");
}

static void expect_same_bytes(const char *folder)
{
    expect_ok("ingot-convert %s --outfile found.gguf --force && cmp found.gguf expected.gguf", folder);
}

static void expect_config_refused(const char *changes, const char *message)
{
    struct fixture fixture = fixture_new("{}");
    patch(fixture.config, changes);
    fixture_save(&fixture, "m", 1);
    expect_refusal(message, CONVERT);
}

TEST(every_bad_shard_is_listed)
{
    struct fixture fixture = fixture_new("{}");
    fixture_save(&fixture, "m", 4);
    expect_ok("truncate -s -1 m/model-00001* && rm m/model-00002*");
    write_text("m/model-00004-of-00004.safetensors", "version https://git-lfs.github.com/spec/v1\noid sha256:0\n");
    expect_refusal("3 of 4 shards", CONVERT);
    assert_true(last_printed("00001-of-00004.safetensors: is cut short"));
    assert_true(last_printed("00002-of-00004.safetensors: No such file"));
    assert_true(last_printed("00004-of-00004.safetensors: is a Git LFS pointer"));
    expect_refusal("no .safetensors files", "rm m/model* && " CONVERT);
}

TEST(the_index_decides_what_is_read)
{
    convert_plain("{}");
    expect_ok("cp m/model.safetensors consolidated.safetensors");
    struct fixture fixture = fixture_new("{}");
    fixture_save(&fixture, "m", 3);
    expect_ok("cp consolidated.safetensors m");
    expect_same_bytes("m");
    expect_ok(
        "mv m/model-00002* 'm/odd name.st' && sed -i 's/model-00002-of-00003.safetensors/odd name.st/' m/*index.json");
    expect_same_bytes("m");
    expect_refusal("not a file inside the folder",
                   "sed -i 's,odd name.st,../consolidated.safetensors,' m/*index.json && " CONVERT);
}

TEST(the_path_does_not_matter)
{
    convert_plain("{}");
    expect_ok("mkdir -p 'a b/é' hub/models--owner--m/snapshots/0123 && cp -r m 'a b/é' && "
              "ln -s \"$PWD\"/m/* hub/models--owner--m/snapshots/0123");
    expect_same_bytes("'a b/é/m/'");
    expect_same_bytes("hub/models--owner--m/snapshots/0123");
    expect_same_bytes("m/.");
}

TEST(the_spelling_of_a_config_does_not_matter)
{
    convert_plain(JSON({"rope_theta" : 5000, "rope_scaling" : {"type" : "linear", "factor" : 2}, "head_dim" : null}));
    struct fixture fixture = fixture_new(JSON({
        "rope_parameters" : {"rope_type" : "linear", "factor" : 2.0, "rope_theta" : 5e3},
        "model_type" : "llama",
        "unused" : 123
    }));
    json_object_del(fixture.config, "rms_norm_eps");
    json_object_del(fixture.config, "max_position_embeddings");
    json_object_del(fixture.config, "architectures");
    fixture_save(&fixture, "m", 1);
    expect_same_bytes("m");
    expect_ok("sed -i 's/123/[0.0, Infinity]/; s/$/\\r/; 1s/^/\\xEF\\xBB\\xBF/' m/config.json");
    expect_same_bytes("m");
    expect_refusal("config.json: is UTF-16",
                   "iconv -f utf-8 -t utf-16 m/config.json >c && mv c m/config.json && " CONVERT);
}

TEST(a_prediction_layer_without_tensors_is_dropped)
{
    convert_plain("{}");
    save_model("m", JSON({"num_nextn_predict_layers" : 1}));
    expect_same_bytes("m");
    assert_true(last_printed("(MTP) layer that has no tensors"));
}

TEST(settings_that_cannot_be_converted_are_refused)
{
    expect_config_refused(JSON({"architectures" : ["FooForCausalLM"]}),
                          "'FooForCausalLM' is not supported; these are: Llama");
    expect_config_refused(JSON({"rope_scaling" : {"rope_type" : "mystery"}}), "unknown rope kind 'mystery'");
    expect_config_refused(JSON({"rope_scaling" : {"rope_type" : "llama3"}}), "factor: is missing");
    expect_config_refused(JSON({"partial_rotary_factor" : 0.5}), "partial_rotary_factor");
    expect_config_refused(JSON({"hidden_act" : "gelu"}), "hidden_act is 'gelu'");
    expect_config_refused(JSON({"quantization_config" : {"quant_method" : "bitsandbytes"}}), "packed by bitsandbytes");
    expect_config_refused(JSON({"architectures" : ["Qwen3MoeForCausalLM"], "mlp_only_layers" : [0]}),
                          "mlp_only_layers must be []");
    expect_config_refused(JSON({"num_key_value_heads" : 3}), "cannot share 3 key-value heads");
    expect_config_refused(JSON({"hidden_size" : "64"}), "hidden_size: is not a finite number");
    expect_config_refused(JSON({"num_hidden_layers" : 1000000000}), "limit of 512");
    expect_config_refused(JSON({"vocab_size" : 4000000000}), "vocab_size");
}

TEST(a_sliding_window_limits_the_declared_context)
{
    save_model("m", JSON({"architectures" : ["MistralForCausalLM"], "sliding_window" : 100}));
    expect(0, "cut from 2048 to 100", CONVERT);
    expect_key("out.gguf", "llama.context_length", "100");
}

TEST(tensors_must_match_the_config)
{
    expect_config_refused(JSON({"num_hidden_layers" : 3}), "missing tensor model.layers.2.input_layernorm.weight");
    expect_config_refused(JSON({"num_hidden_layers" : 1}), "has no use for tensor model.layers.1.");
    expect_config_refused(JSON({"attention_bias" : true}), "missing tensor model.layers.0.self_attn.q_proj.bias");
    expect_config_refused(JSON({"intermediate_size" : 128}), "mlp.gate_proj.weight: expected 128x64, found 96x64");

    struct fixture fixture = fixture_new("{}");
    fixture_find(&fixture, "model.layers.1.mlp.up_proj.weight")->dtype = "F8_E4M3";
    fixture_save(&fixture, "m", 1);
    expect_refusal("up_proj.weight: is F8_E4M3", CONVERT);

    fixture = fixture_new("{}");
    fixture_remove(&fixture, "lm_head.weight");
    fixture_save(&fixture, "m", 1);
    expect_refusal("missing tensor lm_head.weight", CONVERT);
}

TEST(a_tied_embedding_is_one_tensor_however_it_is_stored)
{
    static const char *const names[] = {"lm_head.weight", "model.embed_tokens.weight"};
    for (int removed = 0; removed < 3; removed++) {
        struct fixture fixture = fixture_new(JSON({"tie_word_embeddings" : true}));
        fixture_add(&fixture, "model.layers.0.self_attn.rotary_emb.inv_freq", shape_of(1, 8, 1, 1));
        memcpy(fixture_find(&fixture, names[0])->values, fixture_find(&fixture, names[1])->values,
               sizeof(float[1024][FIXTURE_WIDTH]));
        if (removed < 2)
            fixture_remove(&fixture, names[removed]);
        fixture_save(&fixture, "m", 1);
        if (removed == 0)
            expect_ok("ingot-convert m --outfile expected.gguf");
        expect_same_bytes("m");
    }
    expect_ok("ingot-inspect --json found.gguf");
    assert_string_equal(last_tensor_text("output.weight", "type"), "absent");

    save_model("m", JSON({"tie_word_embeddings" : true}));
    expect(0, "lm_head.weight differs; both are kept", CONVERT " --json");
    assert_string_equal(last_tensor_text("output.weight", "type"), "BF16");
}

/* Moves matrices `first` to `last` of every expert, stacked, into one tensor. */
static void fuse(struct fixture *fixture, int layer, const char *suffix, int first, int last, bool transposed)
{
    char fused[128], name[128];
    snprintf(name, sizeof name, EXPERT, layer, 0, first);
    struct shape one = fixture_find(fixture, name)->shape;
    int64_t columns = one.dims[0], rows = one.dims[1] * (first == last ? 1 : 2);
    snprintf(fused, sizeof fused, "model.layers.%d.mlp.experts.%s", layer, suffix);
    float *values = fixture_add(fixture, fused,
                                shape_of(3, transposed ? rows : columns, transposed ? columns : rows, FIXTURE_EXPERTS))
                        ->values;
    for (int e = 0; e < FIXTURE_EXPERTS; e++, values += rows * columns)
        for (int w = first; w <= last; w += 2) {
            snprintf(name, sizeof name, EXPERT, layer, e, w);
            const float *source = fixture_find(fixture, name)->values;
            for (int64_t i = 0; i < shape_size(&one); i++) {
                int64_t row = i / columns + (w == first ? 0 : one.dims[1]), column = i % columns;
                values[transposed ? column * rows + row : row * columns + column] = source[i];
            }
            fixture_remove(fixture, name);
        }
}

TEST(experts_give_the_same_bytes_one_by_one_fused_or_transposed)
{
    static const int widths[] = {96, 64, 32}; /* the last two make one of the fused tensors square */
    for (size_t i = 0; i < 2 * COUNT_OF(widths); i++) {
        char settings[256];
        snprintf(settings, sizeof settings, "{\"intermediate_size\": %d, %s", widths[i / 2], &MIXTRAL[1]);
        convert_plain(settings);
        struct fixture fixture = fixture_new(settings);
        for (int layer = 0; layer < 2; layer++) {
            fuse(&fixture, layer, "gate_up_proj", 1, 3, i % 2);
            fuse(&fixture, layer, "down_proj", 2, 2, i % 2);
        }
        fixture_save(&fixture, "m", 2);
        expect_same_bytes("m");
    }
}

TEST(the_source_type_does_not_change_equal_values)
{
    static const char *const dtypes[] = {"BF16", "F16", "F32"}, *const automatic[] = {"BF16", "F16", "F16"};
    for (size_t d = 0; d < COUNT_OF(dtypes); d++) {
        struct fixture fixture = fixture_new("{}");
        for (int i = 0; i < fixture.count; i++)
            fixture.tensors[i].dtype = dtypes[d];
        fixture_save(&fixture, "m", 1);
        expect_ok("ingot-quantize m %s.gguf Q5_1 && cmp BF16.gguf %s.gguf", dtypes[d], dtypes[d]);
        expect_ok(CONVERT " --dry-run --json");
        assert_string_equal(last_tensor_text("blk.1.attn_q.weight", "type"), automatic[d]);
    }
}

static void save_with_weight(float value)
{
    struct fixture fixture = fixture_new(MIXTRAL);
    fixture_find(&fixture, "model.layers.1.block_sparse_moe.experts.2.w3.weight")->values[70 * FIXTURE_WIDTH + 5] =
        value;
    fixture_save(&fixture, "m", 1);
}

TEST(weights_that_the_output_cannot_hold_are_located)
{
    save_with_weight(NAN);
    expect_refusal("blk.1.ffn_up_exps.weight: expert 2: row 70, column 5: the weight is NaN", CONVERT);
    save_with_weight(-INFINITY);
    expect_refusal("row 70, column 5: the weight is infinite", "ingot-quantize m out.gguf Q4_0");
    save_with_weight(131072);
    expect_refusal("row 70, column 5: 131072 is too large for F16", CONVERT " --outtype f16");
    expect_ok(CONVERT);
}

TEST(headers_past_the_limits_are_refused)
{
    save_model("m", "{}");
    write_file("m/model.safetensors", &(uint64_t){(uint64_t)1 << 32}, 8);
    expect_refusal("runs past the end", CONVERT);
    expect_refusal("larger than the limit of 100 MiB", "truncate -s 5G m/model.safetensors && " CONVERT);
    expect_refusal("maximum parsing depth", "yes '{\"a\":' | head -n 100000 >m/config.json && " CONVERT);
    expect_refusal("larger than the limit of 100 MiB", "truncate -s 5G m/config.json && " CONVERT);
}

TEST(the_model_card_and_sampling_defaults_are_carried_over)
{
    save_model("My-Phi-3", "{}");
    write_text(
        "My-Phi-3/README.md",
        "---\r\nlicense: mit\r\nlanguage: en\r\ntags:\r\n- a\r\n- b\r\nbase_model: [owner/base]\r\n---\r\n# Title");
    write_text("My-Phi-3/generation_config.json", JSON({"top_k" : 20, "temperature" : 1}));
    expect(0, "would tokenize 'My-Phi-3' as Phi-3", "ingot-convert My-Phi-3 out.gguf");
    expect_key("out.gguf", "general.name", "\"My-Phi 3\"");
    expect_key("out.gguf", "general.license", "\"mit\"");
    expect_key("out.gguf", "general.tags", "[\"a\", \"b\"]");
    expect_key("out.gguf", "general.languages", "[\"en\"]");
    expect_key("out.gguf", "general.base_model.0.repo_url", "\"https://huggingface.co/owner/base\"");
    expect_key("out.gguf", "general.sampling.top_k", "20");
    expect_key("out.gguf", "general.sampling.temp", "1.0");

    write_text("My-Phi-3/README.md", "---\nlicense: [\n---\n");
    expect(0, "licence and tags are left out", "ingot-convert My-Phi-3 out.gguf --force");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scratch_test(every_bad_shard_is_listed),
        scratch_test(the_index_decides_what_is_read),
        scratch_test(the_path_does_not_matter),
        scratch_test(the_spelling_of_a_config_does_not_matter),
        scratch_test(a_prediction_layer_without_tensors_is_dropped),
        scratch_test(settings_that_cannot_be_converted_are_refused),
        scratch_test(a_sliding_window_limits_the_declared_context),
        scratch_test(tensors_must_match_the_config),
        scratch_test(a_tied_embedding_is_one_tensor_however_it_is_stored),
        scratch_test(experts_give_the_same_bytes_one_by_one_fused_or_transposed),
        scratch_test(the_source_type_does_not_change_equal_values),
        scratch_test(weights_that_the_output_cannot_hold_are_located),
        scratch_test(headers_past_the_limits_are_refused),
        scratch_test(the_model_card_and_sampling_defaults_are_carried_over),
    };
    return cmocka_run_group_tests_name("checkpoint", tests, NULL, NULL);
}
