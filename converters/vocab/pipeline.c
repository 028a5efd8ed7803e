/* Names the pre-tokenizer of a byte-level tokenizer.json by its structure. */
#include "converters/vocab/vocab.h"

#include "formats/model/pretokenizer.h"

struct splits {
    struct text patterns[MAX_SPLITS];
    int count;
    bool byte_level;
};

static const json_t *sequence_steps(const json_t *step)
{
    const char *keys = "pretokenizers|normalizers|processors";
    for (char key[CHOICE_MAX]; choices_next(&keys, key);)
        if (json_member(step, key))
            return json_member(step, key);
    return NULL;
}

const json_t *pipeline_find(const json_t *step, const char *type)
{
    const json_t *steps = sequence_steps(step), *found = strcmp(json_text(step, "type"), type) == 0 ? step : NULL;
    for (size_t i = 0; !found && i < json_array_size(steps); i++)
        found = pipeline_find(json_array_get(steps, i), type);
    return found;
}

static bool add_split(struct splits *splits, const char *pattern)
{
    if (splits->count == MAX_SPLITS || splits->byte_level)
        return false;
    pretokenizer_canonical(&splits->patterns[splits->count++], span_of(pattern));
    return true;
}

/* Fails on any step that is not a plain split. */
static bool flatten(const json_t *step, struct splits *splits)
{
    struct span type = span_of(json_text(step, "type"));
    if (span_is(type, "Digits"))
        return add_split(splits, json_is_true(json_object_get(step, "individual_digits")) ? "\\p{N}" : "\\p{N}+");
    if (span_is(type, "ByteLevel")) {
        bool ok = json_is_false(json_object_get(step, "use_regex")) || add_split(splits, GPT2_PATTERN);
        splits->byte_level = true;
        return ok;
    }
    if (span_is(type, "Split")) {
        struct span behavior = span_of(json_text(step, "behavior"));
        bool keeps_matches = span_is(behavior, "Isolated") ||
                             (span_is(behavior, "Removed") && json_is_true(json_object_get(step, "invert")));
        return keeps_matches && add_split(splits, json_text(json_object_get(step, "pattern"), "Regex"));
    }
    const json_t *steps = sequence_steps(step);
    for (size_t i = 0; i < json_array_size(steps); i++)
        if (!flatten(json_array_get(steps, i), splits))
            return false;
    return steps != NULL;
}

/* The type of the first normalizer that matters, or NULL. NFC does not: almost all text already is. */
static const char *active_normalizer(const json_t *step)
{
    const json_t *steps = sequence_steps(step);
    const char *type = json_text(step, "type"), *found = steps || !*type || strcmp(type, "NFC") == 0 ? NULL : type;
    for (size_t i = 0; !found && i < json_array_size(steps); i++)
        found = active_normalizer(json_array_get(steps, i));
    return found;
}

static void note_differences(const struct vocab *vocab, const struct pretokenizer *known, bool ignore_merges)
{
    const json_t *byte_level = pipeline_find(json_object_get(vocab->tokenizer, "pre_tokenizer"), "ByteLevel");
    if (json_is_true(json_object_get(byte_level, "add_prefix_space")))
        report_note(vocab->options->reporter, "the tokenizer puts a space before each text; llama.cpp does not");
    if (known->ignore_merges != ignore_merges)
        report_note(vocab->options->reporter,
                    "llama.cpp ignores the tokenizer's ignore_merges setting; a token that the merges cannot reach "
                    "will be split differently");
}

static const char *match_structure(const struct vocab *vocab, struct error *err)
{
    const char *normalizer = active_normalizer(json_object_get(vocab->tokenizer, "normalizer"));
    if (normalizer) {
        error_set(err, false, "the tokenizer has a %s normalizer, which llama.cpp cannot apply", normalizer);
        return NULL;
    }
    struct splits splits = {0};
    bool ignore_merges = json_is_true(json_object_get(json_object_get(vocab->tokenizer, "model"), "ignore_merges"));
    bool plain = flatten(json_object_get(vocab->tokenizer, "pre_tokenizer"), &splits) && splits.byte_level;
    const struct pretokenizer *known =
        plain ? pretokenizer_matching(splits.patterns, splits.count, ignore_merges) : NULL;

    error_set(err, false, "the pre-tokenizer matches none that llama.cpp has");
    for (int i = 0; i < splits.count; i++) {
        error_append(err, "%s /%s/", i ? "" : "; it splits by", text_span(&splits.patterns[i]).data);
        text_free(&splits.patterns[i]);
    }
    if (known)
        note_differences(vocab, known, ignore_merges);
    return known ? known->names : NULL;
}

/* Without tokenizer.json, the pattern is in the Python class. */
static const char *match_class(const struct vocab *vocab, struct error *err)
{
    const char *class_name = json_text(vocab->tokenizer_config, "tokenizer_class");
    error_set(err, false, "has no tokenizer.json or tokenizer.model, so its pre-tokenizer is unknown");
    if (span_starts(span_of(class_name), "Qwen2Tokenizer"))
        return "qwen2";
    bool gpt2 = *class_name ? span_starts(span_of(class_name), "GPT2Tokenizer")
                            : strcmp(json_text(vocab->config, "model_type"), "gpt2") == 0;
    return gpt2 ? "gpt-2" : NULL;
}

bool vocab_choose_pretokenizer(struct vocab *vocab, struct error *err)
{
    const char *names = vocab->options->tokenizer_pre;
    if (names && !pretokenizer_named(names))
        return fail_usage(err, "--tokenizer-pre: unknown pre-tokenizer '%s'", names);
    if (!names)
        names = vocab->tokenizer ? match_structure(vocab, err) : match_class(vocab, err);
    if (!names) {
        error_append(err, "; name one with --tokenizer-pre if you know that it fits");
        return fail_in(err, "%s", vocab->folder);
    }
    meta_set_string(vocab->meta, "tokenizer.ggml.pre", (struct span){names, strcspn(names, "|")});
    return true;
}
