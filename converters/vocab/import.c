/* Chooses the tokenizer file to trust, overlays added tokens, and writes the token list. */
#include "converters/vocab/vocab.h"

#include "common/memory.h"

#include <stdio.h>
#include <stdlib.h>

#define PADDING_SCORE (-10000.0F)

void vocab_set(struct vocab *vocab, int64_t id, struct span text, enum token_type type, float score)
{
    if (id < 0 || id >= vocab->size) {
        char named[256];
        snprintf(named, sizeof named, " '%.*s' (%" PRId64 ")", SPAN_ARGS(text), id);
        if (!strstr(text_span(&vocab->surplus).data, named) && vocab->surplus_count++ < 16)
            text_add_string(&vocab->surplus, named);
        return;
    }
    struct token *token = &vocab->tokens[id];
    free(token->text);
    *token = (struct token){alloc_zeroed(text.size + 1, 1), text.size, type, score};
    memcpy(token->text, text.data, text.size);
}

static bool looks_special(struct span text)
{
    return (span_starts(text, "<|") && span_ends(text, "|>")) || (span_starts(text, "<｜") && span_ends(text, "｜>")) ||
           (span_starts(text, "<unused") && span_ends(text, ">")) || choices_have("<pad>|<mask>|<2mass>|[@BOS@]", text);
}

static void set_added(struct vocab *vocab, int64_t id, struct span text, bool special)
{
    if (id >= 0 && id < vocab->size && vocab->tokens[id].type == TOKEN_UNKNOWN)
        return;
    if (id >= vocab->size && span_is(text, "<image_soft_token>")) /* Gemma 3's text models have no row for it */
        return;
    /* The runtime looks for user-defined tokens before it marks spaces. */
    bool control = special || looks_special(text);
    struct text plain = {0};
    text_add_replacing(&plain, text, SPACE_MARK, vocab->sentencepiece && !control ? " " : SPACE_MARK);
    vocab_set(vocab, id, text_span(&plain), control ? TOKEN_CONTROL : TOKEN_USER_DEFINED, ADDED_TOKEN_SCORE);
    text_free(&plain);
}

static void set_added_entry(struct vocab *vocab, int64_t id, const json_t *entry)
{
    set_added(vocab, id, json_span(json_object_get(entry, "content")), json_is_true(json_object_get(entry, "special")));
}

/* Three files may list them; a later one knows more. */
static bool overlay_added_tokens(struct vocab *vocab, struct error *err)
{
    const char *key;
    size_t index;
    json_t *listed, *entry;
    if (!json_read_optional(vocab->folder, "added_tokens.json", &listed, err))
        return false;
    json_object_foreach (listed, key, entry)
        set_added(vocab, json_is_integer(entry) ? json_integer_value(entry) : -1, span_of(key), false);
    json_decref(listed);

    json_object_foreach (json_object_get(vocab->tokenizer_config, "added_tokens_decoder"), key, entry)
        set_added_entry(vocab, strtoll(key, NULL, 10), entry);
    json_array_foreach (json_object_get(vocab->tokenizer, "added_tokens"), index, entry) {
        const json_t *id = json_object_get(entry, "id");
        set_added_entry(vocab, json_is_integer(id) ? json_integer_value(id) : -1, entry);
    }
    return true;
}

static bool read_tokens(struct vocab *vocab, struct error *err)
{
    const json_t *model = json_object_get(vocab->tokenizer, "model");
    bool byte_level = pipeline_find(json_object_get(vocab->tokenizer, "pre_tokenizer"), "ByteLevel");
    char *protobuf = path_join(vocab->folder, "tokenizer.model"), *ranks = path_join(vocab->folder, "tiktoken.model");
    bool ok;
    if (!vocab->tokenizer && path_exists(ranks))
        ok = vocab_read_tiktoken(vocab, ranks, err);
    else if (!byte_level && path_exists(protobuf))
        ok = vocab_read_sentencepiece_model(vocab, protobuf, err);
    else if (json_member(model, "type") && strcmp(json_text(model, "type"), "BPE") != 0)
        ok = fail(err, "%s: tokenizer.json has a %s model; only BPE is supported", vocab->folder,
                  json_text(model, "type"));
    else if (!byte_level && json_is_true(json_object_get(model, "byte_fallback")))
        ok = vocab_read_sentencepiece_json(vocab, err);
    else
        ok = vocab_choose_pretokenizer(vocab, err) && vocab_read_byte_level(vocab, err);
    free(protobuf);
    free(ranks);
    return ok && overlay_added_tokens(vocab, err);
}

static bool finish_tokens(struct vocab *vocab, struct error *err)
{
    if (vocab->surplus_count)
        return fail(
            err, "%s: the tokenizer has tokens beyond the %d embedding rows:%s%s; remove them or resize the embeddings",
            vocab->folder, vocab->size, vocab->surplus.data, vocab->surplus_count > 16 ? " and more" : "");
    for (int id = 0; id < vocab->size; id++) {
        const struct token *token = &vocab->tokens[id];
        if (!token->text) {
            char name[32];
            snprintf(name, sizeof name, "[PAD%d]", id);
            vocab_set(vocab, id, span_of(name), TOKEN_UNUSED, PADDING_SCORE);
        }
        struct span text = {token->text, token->size};
        if (!map_add(&vocab->ids, text, id))
            return fail(err, "%s: tokens %d and %d are both '%.*s'; llama.cpp cannot load duplicates", vocab->folder,
                        map_find(&vocab->ids, text), id, SPAN_ARGS(text));
    }
    return true;
}

static void write_tokens(const struct vocab *vocab)
{
    meta_set_string(vocab->meta, "tokenizer.ggml.model", span_of(vocab->sentencepiece ? "llama" : "gpt2"));
    struct meta_entry *list = meta_put(vocab->meta, "tokenizer.ggml.tokens", META_STRING, true);
    for (int id = 0; id < vocab->size; id++)
        meta_add_string(list, (struct span){vocab->tokens[id].text, vocab->tokens[id].size});
    list = meta_put(vocab->meta, "tokenizer.ggml.token_type", META_I32, true);
    for (int id = 0; id < vocab->size; id++)
        meta_add(list, &(int32_t){(int32_t)vocab->tokens[id].type});
    if (!vocab->sentencepiece)
        return;

    list = meta_put(vocab->meta, "tokenizer.ggml.scores", META_F32, true);
    for (int id = 0; id < vocab->size; id++)
        meta_add(list, &vocab->tokens[id].score);
    const json_t *prefix = json_object_get(vocab->tokenizer_config, "add_prefix_space");
    bool add_space_prefix = json_is_boolean(prefix) ? json_is_true(prefix) : vocab->add_space_prefix;
    meta_set(vocab->meta, "tokenizer.ggml.add_space_prefix", META_BOOL, &add_space_prefix);
    meta_set_string(vocab->meta, "tokenizer.ggml.pre", span_of("default"));
}

bool vocab_import(struct model *model, const json_t *config, const json_t *generation,
                  const struct read_options *options, struct error *err)
{
    struct vocab vocab = {
        .folder = model->path,
        .options = options,
        .meta = &model->meta,
        .config = config,
        .generation = generation,
        .tokens = alloc_zeroed((size_t)model->hp.vocab, sizeof *vocab.tokens),
        .size = model->hp.vocab,
    };
    bool ok = json_read_optional(vocab.folder, "tokenizer.json", &vocab.tokenizer, err) &&
              json_read_optional(vocab.folder, "tokenizer_config.json", &vocab.tokenizer_config, err) &&
              read_tokens(&vocab, err) && finish_tokens(&vocab, err);
    if (ok)
        write_tokens(&vocab);
    ok = ok && vocab_read_special(&vocab, err) && vocab_read_chat_templates(&vocab, err);

    for (int id = 0; id < vocab.size; id++)
        free(vocab.tokens[id].text);
    free(vocab.tokens);
    map_free(&vocab.ids);
    text_free(&vocab.surplus);
    json_decref(vocab.tokenizer_config);
    json_decref(vocab.tokenizer);
    return ok;
}
