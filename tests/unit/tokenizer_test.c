/* Tokenizing with vocabularies small enough to work out on paper. */
#include "engine/tokenizer/tokenizer.h"
#include "formats/model/model.h"
#include "tests/support/testing.h"

static void set_strings(struct meta *meta, const char *key, const char *choices)
{
    struct meta_entry *list = meta_put(meta, key, META_STRING, true);
    for (char item[CHOICE_MAX]; choices_next(&choices, item);)
        meta_add_string(list, span_of(item));
}

/* Tokens in square brackets are user-defined. Earlier tokens score higher. */
static struct meta vocabulary(const char *model, const char *tokens)
{
    struct meta meta = {0};
    meta_set_string(&meta, "tokenizer.ggml.model", span_of(model));
    set_strings(&meta, "tokenizer.ggml.tokens", tokens);
    struct meta_entry *types = meta_put(&meta, "tokenizer.ggml.token_type", META_I32, true);
    for (char item[CHOICE_MAX]; choices_next(&tokens, item);)
        meta_add(types, &(int32_t){*item == '[' ? TOKEN_USER_DEFINED : TOKEN_NORMAL});
    int64_t count = types->count;
    struct meta_entry *scores = meta_put(&meta, "tokenizer.ggml.scores", META_F32, true);
    for (int64_t i = 0; i < count; i++)
        meta_add(scores, &(float){-(float)i});
    return meta;
}

static void expect_first_tokens(const struct meta *meta, const char *text, int64_t enough, const char *expected)
{
    struct tokenizer tokenizer = {0};
    struct token_list tokens = {.enough = enough};
    struct text found = {0};
    struct error err;
    assert_true(tokenizer_open(&tokenizer, meta, &err) && tokenizer_encode(&tokenizer, span_of(text), &tokens, &err));
    for (int64_t i = 0; i < tokens.count; i++) {
        text_add_string(&found, i ? "|" : "");
        text_add(&found, tokenizer.tokens[tokens.ids[i]].data, tokenizer.tokens[tokens.ids[i]].size);
    }
    assert_string_equal(text_span(&found).data, expected);
    text_free(&found);
    free(tokens.ids);
    tokenizer_close(&tokenizer);
}

static void expect_tokens(const struct meta *meta, const char *text, const char *expected)
{
    expect_first_tokens(meta, text, 0, expected);
}

TEST(byte_level_bpe)
{
    struct meta meta = vocabulary("gpt2", "a|b|c|1|Ġ|ï|¿|½|aa|bc|ab|abc|Ġa|11|Ġ1|[x|[xy]");
    set_strings(&meta, "tokenizer.ggml.merges", "b c|a a|a b|Ġ a|1 1|Ġ 1");
    meta_set_string(&meta, "tokenizer.ggml.pre", span_of("gpt-2"));
    expect_tokens(&meta, "", "");
    expect_tokens(&meta, "abc", "a|bc");
    expect_tokens(&meta, "aaa a aaa", "aa|a|Ġa|Ġ|aa|a");
    expect_first_tokens(&meta, "aaa a aaa[xy]", 3, "aa|a|Ġa");
    expect_tokens(&meta, "a[xy][xb", "a|[xy]|[x|b");
    expect_tokens(&meta, "a\xFFz", "a|ï|¿|½"); /* U+FFFD, and z has no token */
    expect_tokens(&meta, " 11111", "Ġ|11|11|1");

    meta_set_string(&meta, "tokenizer.ggml.pre", span_of("llama-bpe"));
    expect_tokens(&meta, " 11111", "Ġ|11|1|11");
    expect_tokens(&meta, "abc", "abc");
    meta_set_string(&meta, "tokenizer.ggml.pre", span_of("smollm"));
    expect_tokens(&meta, " 11", "Ġ|1|1");
    meta_free(&meta);
}

TEST(sentencepiece)
{
    struct meta meta = vocabulary("llama", "bc|ab|▁a|▁▁|a|b|c|▁|<0xC3>|<0xA9>|[x]");
    expect_tokens(&meta, "abc", "▁a|bc");
    expect_tokens(&meta, "ab  é", "▁|ab|▁▁|<0xC3>|<0xA9>");
    expect_first_tokens(&meta, "abc a[x]", 1, "▁a|bc");
    expect_tokens(&meta, "[x]a", "[x]|▁a");
    meta_set(&meta, "tokenizer.ggml.add_space_prefix", META_BOOL, &(bool){false});
    expect_tokens(&meta, "a a", "a|▁a");
    meta_free(&meta);

    meta = vocabulary("llama", "a▁|▁b|a|b|▁");
    expect_tokens(&meta, "a b", "▁|a▁|b");
    meta_free(&meta);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(byte_level_bpe), cmocka_unit_test(sentencepiece)};
    return cmocka_run_group_tests_name("tokenizer", tests, NULL, NULL);
}
