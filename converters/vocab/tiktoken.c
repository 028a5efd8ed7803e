/* tiktoken.model, as Moonlight and Kimi have it: a line of "BASE64 RANK" for each token. It lists no merges. */
#include "converters/vocab/vocab.h"

#include "formats/model/pretokenizer.h"

#include <stdio.h>
#include <stdlib.h>

#define MAX_TOKEN_BYTES 1024

struct ranks {
    struct span *tokens; /* by rank */
    int count;
    struct map by_bytes;
};

/* In place. Returns the size, or 0 for anything but base64. */
static size_t decode_base64(char *text, size_t length)
{
    static const char digits[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
    uint32_t window = 0;
    size_t size = 0;
    for (size_t i = 0; i < length && text[i] != '='; i++) {
        const char *digit = strchr(digits, text[i]);
        if (!digit)
            return 0;
        window = window << 6 | (uint32_t)(digit - digits);
        if (i % 4)
            text[size++] = (char)(window >> (6 - 2 * (i % 4)));
    }
    return size;
}

static bool parse(char *text, struct ranks *ranks, struct error *err)
{
    for (char *line; (line = strsep(&text, "\r\n"));) {
        if (!*line)
            continue;
        char *space = strchr(line, ' '), *end = line;
        long rank = space ? strtol(space, &end, 10) : -1;
        struct span token = {line, space ? decode_base64(line, (size_t)(space - line)) : 0};
        if (rank != ranks->count || *end || !token.size || token.size > MAX_TOKEN_BYTES ||
            !map_add(&ranks->by_bytes, token, ranks->count))
            return fail(err, "expected a new token of at most %d bytes, in base64, and rank %d", MAX_TOKEN_BYTES,
                        ranks->count);
        APPEND(ranks->tokens, ranks->count, token);
    }
    return ranks->count || fail(err, "is empty");
}

/* Runs BPE on a token with the lower ranks only. If two parts are left, they are its merge, and this returns the size
 * of the first; otherwise 0. */
static size_t find_merge(const struct ranks *ranks, int rank)
{
    struct span token = ranks->tokens[rank];
    size_t starts[MAX_TOKEN_BYTES + 1], parts = token.size;
    for (size_t i = 0; i <= parts; i++)
        starts[i] = i;
    for (; parts > 2; parts--) {
        int32_t best = rank;
        size_t joined = 0;
        for (size_t i = 1; i < parts; i++) {
            int32_t pair =
                map_find(&ranks->by_bytes, (struct span){token.data + starts[i - 1], starts[i + 1] - starts[i - 1]});
            joined = pair >= 0 && pair < best ? i : joined;
            best = joined == i ? pair : best;
        }
        if (!joined)
            return 0;
        memmove(starts + joined, starts + joined + 1, (parts - joined) * sizeof *starts);
    }
    return parts == 2 ? starts[1] : 0;
}

/* With a space before byte `cut`, unless that is 0. */
static struct span spell(struct text *spelled, struct span token, size_t cut)
{
    spelled->size = 0;
    for (size_t i = 0; i < token.size; i++) {
        text_add(spelled, " ", cut && i == cut);
        text_add_codepoint(spelled, byte_level_character((uint8_t)token.data[i]));
    }
    return text_span(spelled);
}

static void set_tokens(struct vocab *vocab, const struct ranks *ranks)
{
    struct meta_entry *merges = meta_put(vocab->meta, "tokenizer.ggml.merges", META_STRING, true);
    struct text spelled = {0};
    for (int rank = 0; rank < ranks->count; rank++) {
        size_t cut = find_merge(ranks, rank);
        vocab_set(vocab, rank, spell(&spelled, ranks->tokens[rank], 0), TOKEN_NORMAL, 0);
        if (cut)
            meta_add_string(merges, spell(&spelled, ranks->tokens[rank], cut));
    }
    text_free(&spelled);
    for (int id = ranks->count; id < vocab->size; id++) {
        char name[40];
        snprintf(name, sizeof name, "<|reserved_token_%d|>", id);
        vocab_set(vocab, id, span_of(name), TOKEN_CONTROL, 0);
    }
}

/* The split pattern is only in the checkpoint's Python. Kimi's is the one that sets Han apart. */
static bool choose_pretokenizer(struct vocab *vocab, struct error *err)
{
    if (vocab->options->tokenizer_pre)
        return vocab_choose_pretokenizer(vocab, err);
    struct name_list files = folder_list(vocab->folder, ".py");
    struct text code = {0};
    bool ok = true;
    for (int i = 0; ok && i < files.count; i++) {
        char *path = path_join(vocab->folder, files.names[i]);
        ok = !span_starts(span_of(files.names[i]), "tokenization") || file_load(path, 16 * MIB, &code, err);
        free(path);
    }
    ok = ok &&
         (strstr(text_span(&code).data, "\\p{M}&&[^\\p{Han}]]") ||
          fail(err, "%s: no tokenization*.py has Kimi's split pattern; name the pre-tokenizer with --tokenizer-pre",
               vocab->folder));
    meta_set_string(vocab->meta, "tokenizer.ggml.pre", span_of("kimi-k2"));
    text_free(&code);
    name_list_free(&files);
    return ok;
}

bool vocab_read_tiktoken(struct vocab *vocab, const char *path, struct error *err)
{
    struct text contents = {0};
    struct ranks ranks = {0};
    bool ok = choose_pretokenizer(vocab, err) && file_load(path, JSON_MAX_BYTES, &contents, err) &&
              (parse(contents.data + contents.size - utf8_without_mark(text_span(&contents)).size, &ranks, err) ||
               fail_in(err, "%s", path));
    if (ok)
        set_tokens(vocab, &ranks);
    map_free(&ranks.by_bytes);
    free(ranks.tokens);
    text_free(&contents);
    return ok;
}
