/* BPE vocabularies: tokenizer.json, or the older vocab.json and merges.txt. */
#include "converters/vocab/vocab.h"

#include <ctype.h>
#include <stdlib.h>

static bool set_entries(struct vocab *vocab, json_t *entries, struct error *err)
{
    const char *key;
    json_t *id;
    if (!json_object_size(entries))
        return fail(err,
                    "%s: has no vocabulary; expected tokenizer.json, tokenizer.model, tiktoken.model or vocab.json",
                    vocab->folder);
    json_object_foreach (entries, key, id) {
        struct span text = span_of(key);
        bool is_byte = vocab->sentencepiece && text.size == 6 && span_starts(text, "<0x") && span_ends(text, ">") &&
                       isxdigit((unsigned char)key[3]) && isxdigit((unsigned char)key[4]);
        if (!json_is_integer(id))
            return fail(err, "%s: the id of token '%s' is not a whole number", vocab->folder, key);
        vocab_set(vocab, json_integer_value(id), text, is_byte ? TOKEN_BYTE : TOKEN_NORMAL, 0);
    }
    return true;
}

/* A merge is "a b" or ["a", "b"]. */
static bool split_merge(const json_t *merge, struct span parts[2])
{
    if (json_is_array(merge)) {
        parts[0] = json_span(json_array_get(merge, 0));
        parts[1] = json_span(json_array_get(merge, 1));
    } else {
        struct span whole = json_span(merge);
        const char *space = whole.size ? strchr(whole.data + 1, ' ') : NULL;
        parts[0] = (struct span){whole.data, space ? (size_t)(space - whole.data) : 0};
        parts[1] = span_of(space ? space + 1 : "");
    }
    return parts[0].size && parts[1].size;
}

static bool load_merges_file(const char *folder, json_t *merges, struct error *err)
{
    char *path = path_join(folder, "merges.txt");
    struct text contents = {0};
    bool ok = file_load(path, JSON_MAX_BYTES, &contents, err) &&
              (utf8_valid(text_span(&contents)) || fail(err, "%s: is not UTF-8", path));
    const char *line = utf8_without_mark(text_span(&contents)).data;
    if (span_starts(span_of(line), "#version"))
        line += strcspn(line, "\r\n");
    while (ok && *(line += strspn(line, "\r\n"))) {
        size_t size = strcspn(line, "\r\n");
        json_array_append_new(merges, json_stringn(line, size));
        line += size;
    }
    text_free(&contents);
    free(path);
    return ok;
}

static bool write_merges(struct vocab *vocab, const json_t *merges, struct error *err)
{
    struct meta_entry *list = meta_put(vocab->meta, "tokenizer.ggml.merges", META_STRING, true);
    struct text joined = {0};
    bool ok = true;
    for (size_t i = 0; ok && i < json_array_size(merges); i++) {
        struct span parts[2];
        ok =
            split_merge(json_array_get(merges, i), parts) || fail(err, "%s: merge %zu is not a pair", vocab->folder, i);
        joined.size = 0;
        text_add_replacing(&joined, parts[0], " ", "Ġ");
        text_add_string(&joined, " ");
        text_add_replacing(&joined, parts[1], " ", "Ġ");
        meta_add_string(list, text_span(&joined));
    }
    text_free(&joined);
    return ok;
}

bool vocab_read_byte_level(struct vocab *vocab, struct error *err)
{
    const json_t *model = json_object_get(vocab->tokenizer, "model");
    json_t *entries = json_incref(json_object_get(model, "vocab")), *merges = json_object_get(model, "merges");
    bool merges_inside = json_array_size(merges);
    merges = merges_inside ? json_incref(merges) : json_array();

    bool ok = (entries || json_read_optional(vocab->folder, "vocab.json", &entries, err)) &&
              set_entries(vocab, entries, err) && (merges_inside || load_merges_file(vocab->folder, merges, err)) &&
              write_merges(vocab, merges, err);
    json_decref(merges);
    json_decref(entries);
    return ok;
}

static bool prepends_space(const json_t *tokenizer)
{
    const json_t *metaspace = pipeline_find(json_object_get(tokenizer, "pre_tokenizer"), "Metaspace");
    return pipeline_find(json_object_get(tokenizer, "normalizer"), "Prepend") ||
           (metaspace && strcmp(json_text(metaspace, "prepend_scheme"), "never") != 0 &&
            !json_is_false(json_object_get(metaspace, "add_prefix_space")));
}

/* The runtime merges by score, so a token scores minus the rank of the first merge that makes it. */
bool vocab_read_sentencepiece_json(struct vocab *vocab, struct error *err)
{
    const json_t *model = json_object_get(vocab->tokenizer, "model"), *merges = json_object_get(model, "merges");
    json_t *entries = json_object_get(model, "vocab");
    vocab->sentencepiece = true;
    vocab->add_space_prefix = prepends_space(vocab->tokenizer);
    if (!set_entries(vocab, entries, err))
        return false;
    for (int id = 0; id < vocab->size; id++) {
        struct token *token = &vocab->tokens[id];
        token->score = -(float)json_array_size(merges);
        if (token->text && strcmp(token->text, json_text(model, "unk_token")) == 0)
            token->type = TOKEN_UNKNOWN;
    }

    struct text joined = {0};
    bool ok = true;
    for (size_t i = json_array_size(merges); ok && i-- > 0;) {
        struct span parts[2];
        ok =
            split_merge(json_array_get(merges, i), parts) || fail(err, "%s: merge %zu is not a pair", vocab->folder, i);
        joined.size = 0;
        text_add(&joined, parts[0].data, parts[0].size);
        text_add(&joined, parts[1].data, parts[1].size);
        const json_t *id = json_object_get(entries, joined.data);
        if (id && json_integer_value(id) >= 0 && json_integer_value(id) < vocab->size)
            vocab->tokens[json_integer_value(id)].score = -(float)i;
    }
    text_free(&joined);
    return ok;
}
