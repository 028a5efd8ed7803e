/* Reading texts for calibration and evaluation, and cutting them into chunks. */
#include "formats/model/model.h"
#include "tests/support/testing.h"
#include "verify/calibration_text.h"
#include "verify/corpus.h"
#include "verify/default_text.h"

#define MARK "\xEF\xBB\xBF"

static void expect_message(const struct error *err, const char *expected)
{
    if (!strstr(err->text, expected))
        assert_string_equal(err->text, expected);
}

static void expect_text(const char *path, const char *contents, const char *expected)
{
    struct text text = {0};
    struct error err;
    write_text(path, contents);
    assert_true(calibration_text_load(path, MIB, &text, &err));
    assert_string_equal(text_span(&text).data, expected);
    text_free(&text);
}

static void expect_unreadable(const char *path, struct span contents, const char *message)
{
    struct text text = {0};
    struct error err;
    write_file(path, contents.data, contents.size);
    assert_false(calibration_text_load(path, MIB, &text, &err));
    expect_message(&err, message);
    text_free(&text);
}

TEST(plain_text)
{
    expect_text("t", MARK "one\r\n\ntwo \xE9\n", "one\r\n\ntwo \xE9\n");
    expect_text("t", "", "");
    expect_text("t", "{\"text\": 1}\nprose", "{\"text\": 1}\nprose");
    expect_text("t", "prose\n{\"text\": \"a\"}", "prose\n{\"text\": \"a\"}");
}

TEST(json_lines)
{
    static const char *const names[] = {"t.jsonl", "t.ndjson", "t.txt"};
    for (size_t i = 0; i < COUNT_OF(names); i++)
        expect_text(names[i],
                    MARK " \r\n{\"text\": \"a\\nb\", \"score\": NaN}\r\n\n{\"text\": \"\"}\n{\"text\": \"\\u00e9\"}",
                    "a\nb\n\né");
    expect_unreadable("t.jsonl", span_of("\nprose"), "t.jsonl: line 2: is not a valid JSON object");
    expect_unreadable("t.NDJSON", span_of("{\"body\": \"a\"}"), "t.NDJSON: line 1: has no \"text\"");
    expect_unreadable("t", span_of("{\"text\": \"a\"}\n\n{\"text\": null}"), "t: line 3: has no \"text\"");
    expect_unreadable("t", span_of("{\"text\": \"a\"}\n{\"text\": \"cut"), "t: line 2: is not a valid JSON");
}

TEST(files_that_are_not_text)
{
    expect_unreadable("t", (struct span){"\xFF\xFEz\0", 4}, "t: is UTF-16");
    expect_unreadable("t.jsonl", (struct span){"\xFE\xFF\0{", 4}, "t.jsonl: is UTF-16");
    expect_unreadable("t", span_of("\x1F\x8B\x08"), "t: is a gzip file that is damaged");
    expect_unreadable("t", span_of("PAR1\x15\x04"), "t: is a Parquet file");
    expect_unreadable("t", (struct span){"ab\0c", 4}, "t: has a NUL at byte 2");
}

TEST(the_built_in_text)
{
    struct text text = {0};
    struct error err;
    expect_text("./default", "a file", "a file");
    assert_true(calibration_text_load("default", MIB, &text, &err));
    assert_true(span_equal(text_span(&text), default_text()) && utf8_valid(default_text()));
    assert_in_range(text.size, 850000, 950000);
    assert_int_equal(strlen(text.data), text.size);
    text_free(&text);
}

/* Ten tokens, so that an id is one digit. */
static const struct {
    const char *text;
    int32_t type;
} vocabulary[] = {
    {"<unk>", TOKEN_UNKNOWN},   {"<s>", TOKEN_CONTROL}, {"<a>", TOKEN_CONTROL}, {"a", TOKEN_NORMAL},
    {"b", TOKEN_NORMAL},        {"<", TOKEN_NORMAL},    {">", TOKEN_NORMAL},    {"\n", TOKEN_NORMAL},
    {"b<", TOKEN_USER_DEFINED}, {"?", TOKEN_NORMAL},
};

static struct model tiny_vocabulary(const char *name)
{
    struct model model = {0};
    meta_set_string(&model.meta, "general.name", span_of(name));
    meta_add(meta_put(&model.meta, "general.file_type", META_U32, false), &(uint32_t){0});
    meta_set_string(&model.meta, "tokenizer.ggml.model", span_of("llama"));
    meta_add(meta_put(&model.meta, "tokenizer.ggml.add_space_prefix", META_BOOL, false), &(bool){false});
    struct meta_entry *list = meta_put(&model.meta, "tokenizer.ggml.tokens", META_STRING, true);
    for (size_t i = 0; i < COUNT_OF(vocabulary); i++)
        meta_add_string(list, span_of(vocabulary[i].text));
    list = meta_put(&model.meta, "tokenizer.ggml.token_type", META_I32, true);
    for (size_t i = 0; i < COUNT_OF(vocabulary); i++)
        meta_add(list, &vocabulary[i].type);
    list = meta_put(&model.meta, "tokenizer.ggml.scores", META_F32, true);
    for (size_t i = 0; i < COUNT_OF(vocabulary); i++)
        meta_add(list, &(float){0});
    return model;
}

/* `expected` is the ids as digits, in chunks of 4, or a part of the error. */
static void expect_chunks(const char *name, struct corpus_options options, const char *text, const char *expected)
{
    struct model model = tiny_vocabulary(name);
    struct corpus corpus = {0};
    struct text found = {0};
    struct error err;
    options.path = options.path ? options.path : "t";
    options.context = 4;
    write_text(options.path, text);
    if (corpus_load(&corpus, &options, &model, &err)) {
        for (int64_t i = 0; i < corpus.chunks * corpus.length; i++) {
            text_add_string(&found, i && i % corpus.length == 0 ? " " : "");
            text_add_codepoint(&found, (uint32_t)('0' + corpus.tokens[i]));
        }
        assert_string_equal(text_span(&found).data, expected);
    } else {
        expect_message(&err, expected);
    }
    text_free(&found);
    corpus_free(&corpus);
    meta_free(&model.meta);
}

#define OPTIONS(...) ((struct corpus_options){__VA_ARGS__})

TEST(skipping_chunks)
{
    const char *text = "aaabbbb>>>>????a";
    expect_chunks("", OPTIONS(0), text, "1333 1444 1666 1999");
    expect_chunks("", OPTIONS(.first_chunk = 2), text, "1666 1999");
    expect_chunks("", OPTIONS(.first_chunk = 1, .max_chunks = 1), text, "1444");
    expect_chunks("", OPTIONS(.first_chunk = 3), text, "t: has 4 chunks of 4 tokens and 2 must be left");
    expect_chunks("", OPTIONS(.first_chunk = INT32_MAX), text, "0 to 2 can be skipped, not 2147483647");
    expect_chunks("", OPTIONS(.first_chunk = -1), text, "0 to 2 can be skipped, not -1");
}

TEST(control_tokens)
{
    expect_chunks("", OPTIONS(0), "<a>ab<a>", "1536 1836");
    expect_chunks("", OPTIONS(.parse_special = true), "<a><unk><s>ab<a>b<", "1201 1428");

    /* Phi-3 drops the space after a special token, with three exceptions. */
    expect_chunks("", OPTIONS(.parse_special = true), "<a>\naa<s>\naa", "1273 1173");
    expect_chunks("Phi-3", OPTIONS(.parse_special = true), "<a>\naaa<s>\naa", "1233 1173");
}

TEST(only_calibration_interprets_a_file)
{
    const char *records = "{\"text\": \"aaab\"}\n{\"text\": \"b\"}\n";
    expect_chunks("", OPTIONS(.path = "t.jsonl", .calibration = true), records, "1333 1774");
    expect_chunks("", OPTIONS(.path = "t.jsonl"), "aaabbbb", "1333 1444");
    expect_chunks("", OPTIONS(.path = "default"), "aaabbbb", "1333 1444");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scratch_test(plain_text),
        scratch_test(json_lines),
        scratch_test(files_that_are_not_text),
        scratch_test(the_built_in_text),
        scratch_test(skipping_chunks),
        scratch_test(control_tokens),
        scratch_test(only_calibration_interprets_a_file),
    };
    return cmocka_run_group_tests_name("corpus", tests, NULL, NULL);
}
