/* Cuts text into special tokens and words, and hands the words to the merger. */
#include "engine/tokenizer/merger.h"

#include "common/memory.h"
#include "formats/model/model.h"

#include <ctype.h>
#include <stdlib.h>

/* Most words of a text have come before. Past this many, new ones are not remembered. */
#define MAX_REMEMBERED (1 << 18)

struct encoding {
    const struct tokenizer *tokenizer;
    struct token_list *tokens;
    struct merger merger;
    struct text prepared, spelled;

    struct map seen; /* words of `prepared`, to their place in `runs` */
    struct run {
        int64_t first, count;
    } *runs;
    int32_t run_count;
};

/* Text, or if `id` is a token, the text that it took. */
struct fragment {
    struct span text;
    int32_t id;
};

struct fragments {
    struct fragment *items;
    int64_t count;
};

static bool wants_more(const struct encoding *encoding)
{
    return !encoding->tokens->enough || encoding->tokens->count < encoding->tokens->enough;
}

static int32_t whole_word(struct encoding *encoding, struct span word)
{
    if (!encoding->tokenizer->pretokenizer || !encoding->tokenizer->pretokenizer->ignore_merges)
        return NO_TOKEN;
    encoding->spelled.size = 0;
    for (size_t i = 0; i < word.size; i++)
        text_add_codepoint(&encoding->spelled, byte_level_character((uint8_t)word.data[i]));
    return map_find(&encoding->tokenizer->ids, text_span(&encoding->spelled));
}

static void encode_word(struct encoding *encoding, struct span word)
{
    struct token_list *tokens = encoding->tokens;
    int32_t seen = map_find(&encoding->seen, word);
    if (seen >= 0) {
        for (struct run run = encoding->runs[seen]; run.count; run.count--) {
            int32_t id = tokens->ids[run.first++];
            APPEND(tokens->ids, tokens->count, id);
        }
        return;
    }
    int64_t first = tokens->count;
    int32_t whole = whole_word(encoding, word);
    if (whole != NO_TOKEN)
        APPEND(tokens->ids, tokens->count, whole);
    else
        merge_word(&encoding->merger, encoding->tokenizer, word, tokens);
    if (encoding->run_count < MAX_REMEMBERED) {
        map_add(&encoding->seen, word, encoding->run_count);
        APPEND(encoding->runs, encoding->run_count, (struct run){first, tokens->count - first});
    }
}

/* Each split cuts the pieces that the one before it left: at both ends of every match. */
static bool split(struct encoding *encoding, struct span text, int step, struct error *err)
{
    if (!text.size || !wants_more(encoding))
        return true;
    if (step == MAX_SPLITS || !encoding->tokenizer->splits[step].code) {
        encode_word(encoding, text);
        return true;
    }
    for (size_t at = 0; at < text.size && wants_more(encoding);) {
        struct span found;
        if (!regex_find(&encoding->tokenizer->splits[step], text, at, &found, err))
            return fail_in(err, "cannot split the text into words");
        if (!found.data)
            found = (struct span){text.data + text.size, 0};
        size_t start = (size_t)(found.data - text.data);
        if (!split(encoding, (struct span){text.data + at, start - at}, step + 1, err) ||
            !split(encoding, found, step + 1, err))
            return false;
        at = start + found.size;
    }
    return true;
}

/* Each byte that starts no character becomes U+FFFD. */
static void add_repaired(struct text *repaired, struct span text)
{
    for (size_t at = 0; at < text.size;) {
        size_t start = at;
        while (at < text.size && (uint8_t)text.data[at] < 0x80)
            at++;
        text_add(repaired, text.data + start, at - start);
        if (at == text.size)
            break;
        uint32_t codepoint;
        size_t size = utf8_decode((struct span){text.data + at, text.size - at}, &codepoint);
        text_add_codepoint(repaired, size ? codepoint : 0xFFFD);
        at += MAX(size, 1);
    }
}

/* A word is a run of spaces and what follows it. Broken characters can swallow a space, so step as the merger does. */
static void split_at_spaces(struct encoding *encoding, struct span text)
{
    size_t start = 0;
    bool after_space = true;
    for (size_t at = 0; at < text.size && encoding->tokenizer->words_are_separate;) {
        uint8_t byte = (uint8_t)text.data[at];
        bool space = byte >= 0xE0 && span_starts((struct span){text.data + at, text.size - at}, SPACE_MARK);
        if (space && !after_space) {
            encode_word(encoding, (struct span){text.data + start, at - start});
            if (!wants_more(encoding))
                return;
            start = at;
        }
        after_space = space;
        at += utf8_announced_length(byte);
    }
    encode_word(encoding, (struct span){text.data + start, text.size - start});
}

static bool encode_text(struct encoding *encoding, struct span text, struct error *err)
{
    const struct tokenizer *tokenizer = encoding->tokenizer;
    map_free(&encoding->seen);
    encoding->run_count = 0;
    encoding->prepared.size = 0;
    if (!tokenizer->scores) {
        add_repaired(&encoding->prepared, text);
        return split(encoding, text_span(&encoding->prepared), 0, err);
    }
    text_add_string(&encoding->prepared, tokenizer->add_space_prefix ? SPACE_MARK : "");
    text_add_replacing(&encoding->prepared, text, " ", SPACE_MARK);
    split_at_spaces(encoding, text_span(&encoding->prepared));
    return true;
}

static void add_text(struct fragments *fragments, const char *begin, const char *end)
{
    if (begin < end)
        APPEND(fragments->items, fragments->count, (struct fragment){{begin, (size_t)(end - begin)}, NO_TOKEN});
}

static struct fragments cut_out(const struct tokenizer *tokenizer, struct fragments whole, int32_t id)
{
    struct fragments cut = {0};
    struct span token = tokenizer->tokens[id];
    bool strips =
        tokenizer->strips_after_special && !choices_have("<unk>|<s>", token) && !span_is(token, "<|endoftext|>");
    for (int64_t i = 0; i < whole.count; i++) {
        if (whole.items[i].id != NO_TOKEN) {
            APPEND(cut.items, cut.count, whole.items[i]);
            continue;
        }
        const char *at = whole.items[i].text.data, *end = at + whole.items[i].text.size, *found;
        while ((found = memmem(at, (size_t)(end - at), token.data, token.size))) {
            add_text(&cut, at, found);
            APPEND(cut.items, cut.count, (struct fragment){token, id});
            at = found + token.size;
            while (strips && at < end && isspace((unsigned char)*at))
                at++;
        }
        add_text(&cut, at, end);
    }
    free(whole.items);
    return cut;
}

bool tokenizer_encode(const struct tokenizer *tokenizer, struct span text, struct token_list *tokens, struct error *err)
{
    struct fragments fragments = {0};
    add_text(&fragments, text.data, text.data + text.size);
    for (int i = 0; i < tokenizer->special_count; i++)
        fragments = cut_out(tokenizer, fragments, tokenizer->specials[i]);

    struct encoding encoding = {.tokenizer = tokenizer, .tokens = tokens};
    bool ok = true;
    for (int64_t i = 0; ok && i < fragments.count && wants_more(&encoding); i++)
        if (fragments.items[i].id != NO_TOKEN)
            APPEND(tokens->ids, tokens->count, fragments.items[i].id);
        else
            ok = encode_text(&encoding, fragments.items[i].text, err);

    free(encoding.runs);
    map_free(&encoding.seen);
    text_free(&encoding.spelled);
    text_free(&encoding.prepared);
    merger_free(&encoding.merger);
    free(fragments.items);
    return ok;
}
