/* Importing tokenizers, special tokens and chat templates. */
#include "tests/support/fixture.h"

#define CONVERT "ingot-convert m --outfile out.gguf"

static void save_tokenizer(const char *settings, const char *changes)
{
    struct fixture fixture = fixture_new(settings);
    patch(fixture.tokenizer, changes);
    fixture_save(&fixture, "m", 1);
}

static void expect_item(const char *key, size_t index, const char *expected)
{
    expect_ok("ingot-inspect m --key %s", key);
    char *found = json_dumps(json_array_get(last_json(), index), JSON_ENCODE_ANY);
    assert_string_equal(found, expected);
    free(found);
}

TEST(new_merges_do_not_hide_a_known_pre_tokenizer)
{
    struct fixture fixture = fixture_new(JSON({"vocab_size" : 1025}));
    json_t *model = json_object_get(fixture.tokenizer, "model");
    patch(json_object_get(model, "vocab"), JSON({"zq" : 1024}));
    json_array_insert_new(json_object_get(model, "merges"), 0, json_string("z q"));
    fixture_save(&fixture, "m", 1);
    expect_ok(CONVERT);
    expect_key("out.gguf", "tokenizer.ggml.pre", "\"gpt-2\"");
    expect_item("tokenizer.ggml.merges", 0, "\"z q\"");
}

TEST(an_unknown_pre_tokenizer_is_refused_unless_named)
{
    /* clang-format off */
    save_tokenizer("{}", JSON({"pre_tokenizer": {"type": "Sequence", "pretokenizers": [
        {"type": "Split", "pattern": {"Regex": "\\p{N}{1,2}"}, "behavior": "Isolated"}, {"type": "ByteLevel"}]}}));
    /* clang-format on */
    expect_refusal("matches none that llama.cpp has; it splits by /\\p{N}{1,2}/", CONVERT);
    expect_usage("unknown pre-tokenizer 'nearest'", CONVERT " --tokenizer-pre nearest");
    expect_ok("ingot-quantize --tokenizer-pre refact m named.gguf Q8_0");
    expect_key("named.gguf", "tokenizer.ggml.pre", "\"refact\"");
    expect_ok("ingot-perplexity -m named.gguf --reference m -f $SAMPLE -c 8 --chunks 1");

    save_tokenizer(
        "{}",
        JSON({"normalizer" : {"type" : "Sequence", "normalizers" : [ {"type" : "NFC"}, {"type" : "Lowercase"} ]}}));
    expect_refusal("a Lowercase normalizer", CONVERT);
    save_tokenizer("{}", JSON({"model" : {"type" : "Unigram"}}));
    expect_refusal("a Unigram model", CONVERT);
}

TEST(spare_rows_are_padded_and_spare_tokens_refused)
{
    /* clang-format off */
    const char *added = JSON({"added_tokens": [
        {"id": 1024, "content": "<think>", "special": false}, {"id": 1025, "content": "<|tool|>", "special": false}]});
    /* clang-format on */
    save_tokenizer(JSON({"vocab_size" : 1030}), added);
    expect_item("tokenizer.ggml.token_type", 1024, "4");
    expect_item("tokenizer.ggml.token_type", 1025, "3");
    expect_item("tokenizer.ggml.token_type", 1029, "5");
    expect_item("tokenizer.ggml.tokens", 1029, "\"[PAD1029]\"");

    save_tokenizer("{}", added);
    expect_refusal("beyond the 1024 embedding rows: '<think>' (1024) '<|tool|>' (1025)", CONVERT);
    save_tokenizer(JSON({"vocab_size" : 1025}), JSON({"added_tokens" : [ {"id" : 1024, "content" : "a"} ]}));
    expect_refusal("are both 'a'", CONVERT);
}

TEST(stop_tokens_are_carried_over)
{
    save_model("m", "{}");
    write_text("m/generation_config.json", JSON({"eos_token_id" : [ 0, 7, 9, 11 ]}));
    expect(0, "no room for stop token 11", CONVERT);
    expect_key("out.gguf", "tokenizer.ggml.eos_token_id", "0");
    expect_key("out.gguf", "tokenizer.ggml.eot_token_id", "7");
    expect_key("out.gguf", "tokenizer.ggml.eom_token_id", "9");
}

TEST(bos_follows_the_template_and_then_the_config)
{
    /* clang-format off */
    save_tokenizer("{}", JSON({"post_processor": {"type": "Sequence", "processors": [
        {"type": "TemplateProcessing", "single": [{"SpecialToken": {"id": "!"}}, {"Sequence": {"id": "A"}}]}]}}));
    /* clang-format on */
    expect_key("m", "tokenizer.ggml.add_bos_token", "true");
    expect_key("m", "tokenizer.ggml.bos_token_id", "1");
    expect_key("m", "tokenizer.ggml.add_eos_token", "false");
    write_text("m/tokenizer_config.json", JSON({"add_bos_token" : false, "pad_token" : {"content" : "#"}}));
    expect_key("m", "tokenizer.ggml.add_bos_token", "false");
    expect_key("m", "tokenizer.ggml.padding_token_id", "3");
}

TEST(chat_templates)
{
    save_model("m", "{}");
    write_text("m/tokenizer_config.json", JSON({
                   "chat_template" :
                       [ {"name" : "default", "template" : "plain"}, {"name" : "tool use", "template" : "tools"} ]
               }));
    expect_key("m", "tokenizer.chat_template", "\"plain\"");
    expect_key("m", "tokenizer.chat_template.tool_use", "\"tools\"");

    expect_ok("mkdir m/additional_chat_templates && printf rag >m/additional_chat_templates/rag.jinja");
    write_text("m/chat_template.jinja", "\xEF\xBB\xBFone\r\ntwo");
    expect(0, "the file is used", CONVERT);
    expect_key("out.gguf", "tokenizer.chat_template", "\"one\\ntwo\"");
    expect_key("out.gguf", "tokenizer.chat_templates", "[\"tool_use\", \"rag\"]");
}

TEST(vocab_json_and_merges_txt_equal_tokenizer_json)
{
    save_model("m", "{}");
    write_text(
        "m/tokenizer_config.json",
        JSON({"tokenizer_class" : "GPT2Tokenizer", "added_tokens_decoder" : {"0" : {"content" : "<|endoftext|>"}}}));
    expect_ok("ingot-convert m expected.gguf");

    json_t *tokenizer = json_load_file("m/tokenizer.json", 0, NULL), *model = json_object_get(tokenizer, "model"),
           *merge;
    struct text merges = {0};
    size_t index;
    text_add_string(&merges, "#version: 0.2\r\n");
    json_array_foreach (json_object_get(model, "merges"), index, merge)
        for (size_t part = 0; part < 2; part++) {
            text_add_string(&merges, json_string_value(json_array_get(merge, part)));
            text_add_string(&merges, part ? "\r\n" : " ");
        }
    write_text("m/merges.txt", merges.data);
    json_dump_file(json_object_get(model, "vocab"), "m/vocab.json", 0);
    text_free(&merges);
    json_decref(tokenizer);

    expect_ok("rm m/tokenizer.json && ingot-convert m found.gguf && cmp found.gguf expected.gguf");
    expect_refusal("has no tokenizer.json or tokenizer.model", "rm m/tokenizer_config.json && " CONVERT);
}

TEST(sentencepiece_model)
{
    /* The pieces <unk> and "▁a" with a score of -2, then a trainer for BPE and a normalizer that adds no space. */
    static const char model[] = "\x0A\x09\x0A\x05<unk>\x18\x02"
                                "\x0A\x0B\x0A\x04\xE2\x96\x81\x61\x15\x00\x00\x00\xC0"
                                "\x12\x02\x18\x02\x1A\x04\x18\x00\x20\x00";
    save_model("m", "{}");
    expect_ok("rm m/tokenizer.json");
    write_file("m/tokenizer.model", model, sizeof model - 1);
    expect_item("tokenizer.ggml.token_type", 0, "2");
    expect_item("tokenizer.ggml.tokens", 1, "\"▁a\"");
    expect_item("tokenizer.ggml.scores", 1, "-2.0");
    expect_key("m", "tokenizer.ggml.add_space_prefix", "false");

    write_file("m/tokenizer.model", model, 24);
    expect_refusal("is not a BPE model", CONVERT);
    write_file("m/tokenizer.model", model, 20);
    expect_refusal("is cut short", CONVERT);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scratch_test(new_merges_do_not_hide_a_known_pre_tokenizer),
        scratch_test(an_unknown_pre_tokenizer_is_refused_unless_named),
        scratch_test(spare_rows_are_padded_and_spare_tokens_refused),
        scratch_test(stop_tokens_are_carried_over),
        scratch_test(bos_follows_the_template_and_then_the_config),
        scratch_test(chat_templates),
        scratch_test(vocab_json_and_merges_txt_equal_tokenizer_json),
        scratch_test(sentencepiece_model),
    };
    return cmocka_run_group_tests_name("vocab", tests, NULL, NULL);
}
