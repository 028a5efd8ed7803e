/* Special token ids, stop tokens, and whether BOS and EOS are added. */
#include "converters/vocab/vocab.h"

#include <stdio.h>

enum special { BOS, EOS, UNKNOWN, PADDING, SEPARATOR, MASK, END_OF_TURN, END_OF_MESSAGE, SPECIAL_COUNT };

static const struct {
    const char *checkpoint, *gguf;
} names[SPECIAL_COUNT] = {
    {"bos", "bos"},       {"eos", "eos"},   {"unk", "unknown"}, {"pad", "padding"},
    {"sep", "seperator"}, {"mask", "mask"}, {"eot", "eot"},     {"eom", "eom"},
};

/* llama.cpp stops on these spellings without being told. */
static const char *const known_stops[] = {"<|im_end|>", "<|eot_id|>", "<|end|>",    "<end_of_turn>", "<|endoftext|>",
                                          "</s>",       "[EOS]",      "<|return|>", "<|call|>"};

static int id_from_number(const struct vocab *vocab, const json_t *number)
{
    json_int_t id = json_is_integer(number) ? json_integer_value(number) : -1;
    return id >= 0 && id < vocab->size ? (int)id : -1;
}

/* A token is given as its text, or as an object with the text in `content`. */
static int id_from_text(const struct vocab *vocab, const json_t *token)
{
    struct span text = json_span(json_is_object(token) ? json_object_get(token, "content") : token);
    return text.size ? map_find(&vocab->ids, text) : -1;
}

static int find_special(const struct vocab *vocab, const json_t *special_map, const char *name)
{
    char text_key[32], id_key[32];
    snprintf(text_key, sizeof text_key, "%s_token", name);
    snprintf(id_key, sizeof id_key, "%s_token_id", name);

    int id = id_from_text(vocab, json_object_get(vocab->tokenizer_config, text_key));
    if (id < 0)
        id = id_from_text(vocab, json_object_get(special_map, text_key));
    const json_t *configs[] = {vocab->config, vocab->generation};
    for (size_t i = 0; id < 0 && i < COUNT_OF(configs); i++) {
        const json_t *value = json_object_get(configs[i], id_key);
        id = id_from_number(vocab, json_is_array(value) ? json_array_get(value, 0) : value);
    }
    return id;
}

static void add_stop(const struct vocab *vocab, int id, int ids[SPECIAL_COUNT])
{
    if (id < 0 || id == ids[EOS] || id == ids[END_OF_TURN] || id == ids[END_OF_MESSAGE])
        return;
    const char *text = vocab->tokens[id].text;
    for (size_t i = 0; i < COUNT_OF(known_stops); i++)
        if (strcmp(text, known_stops[i]) == 0)
            return;
    if (ids[END_OF_TURN] < 0)
        ids[END_OF_TURN] = id;
    else if (ids[END_OF_MESSAGE] < 0)
        ids[END_OF_MESSAGE] = id;
    else
        report_note(vocab->options->reporter,
                    "GGUF has no room for stop token %d; give '%s' to the server as a stop string", id, text);
}

static void add_stops(const struct vocab *vocab, const json_t *config, int ids[SPECIAL_COUNT])
{
    const json_t *stops = json_object_get(config, "eos_token_id");
    for (size_t i = 0; i < MAX(json_array_size(stops), 1); i++)
        add_stop(vocab, id_from_number(vocab, json_is_array(stops) ? json_array_get(stops, i) : stops), ids);
}

/* Whether the post-processor puts a special token at the start (BOS) or the end (EOS) of a text. If it does, that
 * token takes the role. A flag in tokenizer_config.json has the last word. */
static bool is_added(const struct vocab *vocab, enum special which, int ids[SPECIAL_COUNT])
{
    const json_t *processing = pipeline_find(json_object_get(vocab->tokenizer, "post_processor"), "TemplateProcessing");
    const json_t *single = json_object_get(processing, "single");
    const json_t *item = json_array_get(single, which == BOS ? 0 : json_array_size(single) - 1);
    int id = id_from_text(vocab, json_object_get(json_object_get(item, "SpecialToken"), "id"));
    if (id >= 0) {
        int displaced = ids[which];
        ids[which] = id;
        if (which == EOS)
            add_stop(vocab, displaced, ids);
    }
    const json_t *flag = json_object_get(vocab->tokenizer_config, which == BOS ? "add_bos_token" : "add_eos_token");
    bool by_default = id >= 0 || (which == BOS && vocab->sentencepiece && !vocab->tokenizer);
    return ids[which] >= 0 && (json_is_boolean(flag) ? json_is_true(flag) : by_default);
}

bool vocab_read_special(struct vocab *vocab, struct error *err)
{
    json_t *special_map;
    if (!json_read_optional(vocab->folder, "special_tokens_map.json", &special_map, err))
        return false;
    int ids[SPECIAL_COUNT];
    for (int i = 0; i < SPECIAL_COUNT; i++)
        ids[i] = find_special(vocab, special_map, names[i].checkpoint);
    json_decref(special_map);

    meta_set(vocab->meta, "tokenizer.ggml.add_bos_token", META_BOOL, &(bool){is_added(vocab, BOS, ids)});
    meta_set(vocab->meta, "tokenizer.ggml.add_eos_token", META_BOOL, &(bool){is_added(vocab, EOS, ids)});
    add_stops(vocab, json_member(vocab->generation, "eos_token_id") ? vocab->generation : vocab->config, ids);
    if (ids[EOS] < 0)
        report_note(vocab->options->reporter, "the checkpoint names no end-of-text token; llama.cpp will guess one");

    for (int i = 0; i < SPECIAL_COUNT; i++) {
        char key[64];
        snprintf(key, sizeof key, "tokenizer.ggml.%s_token_id", names[i].gguf);
        if (ids[i] >= 0)
            meta_set_u32(vocab->meta, key, ids[i]);
    }
    return true;
}
