/* Builds a tokenizer's tables from `tokenizer.*` keys. */
#include "engine/tokenizer/tokenizer.h"

#include "common/memory.h"
#include "formats/model/model.h"

#include <stdio.h>
#include <stdlib.h>

static bool expect_list(const struct meta *meta, const char *key, enum meta_type type, int64_t least,
                        const struct meta_entry **entry, struct error *err)
{
    return meta_expect(meta, key, type, true, entry, err) &&
           ((*entry && (*entry)->count >= least) || fail(err, "%s is missing or too short", key));
}

static int longest_first(const void *a, const void *b, void *context)
{
    const struct span *tokens = context;
    int32_t x = *(const int32_t *)a, y = *(const int32_t *)b;
    return tokens[x].size != tokens[y].size ? (tokens[x].size < tokens[y].size ? 1 : -1) : x - y;
}

static void list_specials(struct tokenizer *tokenizer, const struct meta_entry *types, bool with_control)
{
    free(tokenizer->specials);
    tokenizer->specials = NULL;
    tokenizer->special_count = 0;
    for (int32_t id = 0; types && id < tokenizer->size; id++) {
        int64_t type = meta_integer(types, id);
        bool control = type == TOKEN_CONTROL || type == TOKEN_UNKNOWN;
        if (tokenizer->tokens[id].size && (type == TOKEN_USER_DEFINED || (with_control && control)))
            APPEND(tokenizer->specials, tokenizer->special_count, id);
    }
    if (tokenizer->specials)
        qsort_r(tokenizer->specials, (size_t)tokenizer->special_count, sizeof *tokenizer->specials, longest_first,
                tokenizer->tokens);
}

static bool read_tokens(struct tokenizer *tokenizer, const struct meta *meta, struct error *err)
{
    const struct meta_entry *tokens, *types = NULL;
    if (!expect_list(meta, "tokenizer.ggml.tokens", META_STRING, 1, &tokens, err) ||
        (meta_find(meta, "tokenizer.ggml.token_type") &&
         !expect_list(meta, "tokenizer.ggml.token_type", META_I32, tokens->count, &types, err)))
        return false;

    tokenizer->size = (int)tokens->count;
    tokenizer->tokens = alloc_zeroed((size_t)tokens->count, sizeof *tokenizer->tokens);
    size_t at = 0;
    for (int32_t id = 0; id < tokenizer->size; id++) {
        struct span text = tokenizer->tokens[id] = meta_next_string(tokens, &at);
        if (text.size && !map_add(&tokenizer->ids, text, id))
            return fail(err, "token '%.*s' is listed twice", SPAN_ARGS(text));
    }
    list_specials(tokenizer, types, false);
    return true;
}

/* PCRE2's own \s is ASCII only, or with Unicode properties one character too wide. */
static bool compile_split(struct regex *regex, const char *pattern, struct error *err)
{
    struct text spelled = {0};
    bool in_class = false;
    for (const char *at = pattern; *at; at += *at == '\\' ? 2 : 1) {
        in_class = *at == '[' || (in_class && *at != ']');
        if (at[0] == '\\' && (at[1] == 's' || at[1] == 'S')) {
            text_add_string(&spelled, in_class ? "" : at[1] == 's' ? "[" : "[^");
            text_add_string(&spelled, "\\t-\\r\\x{85}\\p{Z}");
            text_add_string(&spelled, in_class ? "" : "]");
        } else {
            text_add(&spelled, at, *at == '\\' ? 2 : 1);
        }
    }
    bool ok = regex_compile(regex, text_span(&spelled), err);
    text_free(&spelled);
    return ok;
}

static void read_merges(struct tokenizer *tokenizer, const struct meta_entry *merges)
{
    struct text joined = {0};
    size_t at = 0;
    tokenizer->merges = alloc_zeroed((size_t)merges->count, sizeof *tokenizer->merges);
    for (int32_t rank = 0; rank < merges->count; rank++) {
        struct span text = meta_next_string(merges, &at);
        const char *space = text.size ? memchr(text.data + 1, ' ', text.size - 1) : NULL;
        if (!space)
            continue;
        struct span left = {text.data, (size_t)(space - text.data)}, right = {space + 1, text.size - left.size - 1};
        joined.size = 0;
        text_add(&joined, left.data, left.size);
        text_add(&joined, right.data, right.size);

        struct merge *merge = &tokenizer->merges[rank];
        *merge = (struct merge){{map_find(&tokenizer->ids, left), map_find(&tokenizer->ids, right)},
                                map_find(&tokenizer->ids, text_span(&joined))};
        if (merge->pair[0] != NO_TOKEN && merge->pair[1] != NO_TOKEN && merge->result != NO_TOKEN)
            map_add(&tokenizer->ranks, (struct span){(const char *)merge->pair, sizeof merge->pair}, rank);
    }
    text_free(&joined);
}

static bool open_byte_level(struct tokenizer *tokenizer, const struct meta *meta, struct error *err)
{
    const char *name = meta_string(meta, "tokenizer.ggml.pre");
    const struct pretokenizer *pre = tokenizer->pretokenizer = pretokenizer_named(*name ? name : "default");
    const struct meta_entry *merges;
    if (!pre)
        return fail(err, "pre-tokenizer '%s' is not supported", name);
    if (!expect_list(meta, "tokenizer.ggml.merges", META_STRING, 0, &merges, err))
        return false;
    for (int i = 0; i < MAX_SPLITS && pre->steps[i].pattern; i++)
        if (!compile_split(&tokenizer->splits[i], pre->steps[i].runtime ? pre->steps[i].runtime : pre->steps[i].pattern,
                           err))
            return false;

    read_merges(tokenizer, merges);
    for (int byte = 0; byte < 256; byte++) {
        struct text spelled = {0};
        text_add_codepoint(&spelled, byte_level_character((uint8_t)byte));
        tokenizer->byte_ids[byte] = map_find(&tokenizer->ids, text_span(&spelled));
        text_free(&spelled);
    }
    tokenizer->add_bos = pre->adds_bos;
    tokenizer->bos = 11; /* llama.cpp's default */
    return true;
}

static bool crosses_into_space(struct span token)
{
    size_t mark = strlen(SPACE_MARK);
    while (span_starts(token, SPACE_MARK))
        token = (struct span){token.data + mark, token.size - mark};
    return memmem(token.data, token.size, SPACE_MARK, mark) != NULL;
}

static bool open_sentencepiece(struct tokenizer *tokenizer, const struct meta *meta, struct error *err)
{
    for (int byte = 0; byte < 256; byte++) {
        char name[8];
        snprintf(name, sizeof name, "<0x%02X>", byte);
        int32_t id = map_find(&tokenizer->ids, span_of(name));
        tokenizer->byte_ids[byte] =
            id != NO_TOKEN ? id : map_find(&tokenizer->ids, (struct span){&(char){(char)byte}, 1});
    }
    tokenizer->words_are_separate = true;
    for (int id = 0; id < tokenizer->size; id++)
        tokenizer->words_are_separate &= !crosses_into_space(tokenizer->tokens[id]);
    tokenizer->add_bos = tokenizer->add_space_prefix = true;
    tokenizer->bos = 1;
    return expect_list(meta, "tokenizer.ggml.scores", META_F32, tokenizer->size, &tokenizer->scores, err) &&
           meta_read(meta, "tokenizer.ggml.add_space_prefix", META_BOOL, &tokenizer->add_space_prefix, err);
}

bool tokenizer_open(struct tokenizer *tokenizer, const struct meta *meta, struct error *err)
{
    const char *kind = meta_string(meta, "tokenizer.ggml.model"), *name = meta_string(meta, "general.name");
    bool byte_level = strcmp(kind, "gpt2") == 0;
    if (!byte_level && strcmp(kind, "llama") != 0)
        return fail(err, "tokenizer model '%s' is not supported; gpt2 and llama are", kind);

    /* Only a finished GGUF, which has a file type, is subject to llama.cpp's rule on names. */
    tokenizer->strips_after_special =
        meta_find(meta, "general.file_type") && (strcasestr(name, "phi-3") || strcasestr(name, "phi3"));
    return read_tokens(tokenizer, meta, err) &&
           (byte_level ? open_byte_level(tokenizer, meta, err) : open_sentencepiece(tokenizer, meta, err)) &&
           meta_read(meta, "tokenizer.ggml.add_bos_token", META_BOOL, &tokenizer->add_bos, err) &&
           meta_read(meta, "tokenizer.ggml.bos_token_id", META_U32, &tokenizer->bos, err) &&
           (!tokenizer->add_bos || (tokenizer->bos >= 0 && tokenizer->bos < tokenizer->size) ||
            fail(err, "tokenizer.ggml.bos_token_id is not a token"));
}

void tokenizer_parse_special(struct tokenizer *tokenizer, const struct meta *meta)
{
    list_specials(tokenizer, meta_find(meta, "tokenizer.ggml.token_type"), true);
}

void tokenizer_close(struct tokenizer *tokenizer)
{
    for (int i = 0; i < MAX_SPLITS; i++)
        regex_free(&tokenizer->splits[i]);
    map_free(&tokenizer->ranks);
    map_free(&tokenizer->ids);
    free(tokenizer->merges);
    free(tokenizer->specials);
    free(tokenizer->tokens);
    *tokenizer = (struct tokenizer){0};
}
