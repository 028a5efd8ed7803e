#include "verify/passkey.h"

#include "engine/tokenizer/tokenizer.h"

#include <math.h>
#include <stdlib.h>

/* More than any tokenizer makes of a space and five digits. */
#define SCORED_TOKENS 8

#define OPENING "A secret number is hidden in the text below. Remember it, since you will be asked for it.\n\n"
#define FILLER " The river runs past the mill. The road leads over the hill. The day goes on as it did before."
#define SECRET " The secret number is %d. Keep it in mind: %d is the secret number."
#define QUESTION "\n\nWhat is the secret number? The secret number is"

static const int keys[PASSKEY_DEPTHS] = {48213, 70956, 31587, 92640, 15379};

enum { PART_OPENING, PART_FILLER, PART_SECRET, PART_QUESTION, PART_ANSWERED, PARTS };

static int32_t *add_tokens(int32_t *to, struct token_list tokens)
{
    return mempcpy(to, tokens.ids, (size_t)tokens.count * sizeof *to);
}

/* The filler is cut at its start, so that the secret and the question follow whole sentences. */
static bool fill_chunk(int32_t *to, int64_t length, const struct token_list parts[PARTS], int depth, struct error *err)
{
    struct token_list filler = parts[PART_FILLER];
    int64_t room = length - parts[PART_OPENING].count - parts[PART_SECRET].count - parts[PART_ANSWERED].count;
    if (room < filler.count || !filler.count)
        return fail_usage(err, "--passkey needs at least %" PRId64 " tokens with this vocabulary",
                          length - room + filler.count + SCORED_TOKENS);
    int64_t after = room / filler.count * (PASSKEY_DEPTHS - 1 - depth) / (PASSKEY_DEPTHS - 1) * filler.count;
    to = add_tokens(to, parts[PART_OPENING]);
    for (int64_t left = room; left >= 0; left--) {
        if (left == after)
            to = add_tokens(to, parts[PART_SECRET]);
        if (left)
            *to++ = filler.ids[filler.count - 1 - (left - 1) % filler.count];
    }
    add_tokens(to, parts[PART_ANSWERED]);
    return true;
}

static bool build_chunk(struct passkey *passkey, const struct tokenizer *tokenizer, int depth, struct error *err)
{
    char *secret = alloc_printf(SECRET, keys[depth], keys[depth]),
         *answered = alloc_printf(QUESTION " %d", keys[depth]);
    const char *texts[PARTS] = {OPENING, FILLER, secret, QUESTION, answered};
    struct token_list parts[PARTS] = {0};
    bool ok = true;
    if (tokenizer->add_bos)
        APPEND(parts[PART_OPENING].ids, parts[PART_OPENING].count, tokenizer->bos);
    for (int i = 0; ok && i < PARTS; i++)
        ok = tokenizer_encode(tokenizer, span_of(texts[i]), &parts[i], err);
    ok = ok &&
         fill_chunk(passkey->corpus.tokens + depth * passkey->corpus.length, passkey->corpus.length, parts, depth, err);
    passkey->key_tokens[depth] = MIN(MAX(parts[PART_ANSWERED].count - parts[PART_QUESTION].count, 1), SCORED_TOKENS);
    for (int i = 0; i < PARTS; i++)
        free(parts[i].ids);
    free(answered);
    free(secret);
    return ok;
}

bool passkey_build(struct passkey *passkey, const struct model *model, int64_t length, struct error *err)
{
    struct tokenizer tokenizer = {0};
    passkey->corpus = (struct corpus){alloc_zeroed((size_t)length * PASSKEY_DEPTHS, sizeof(int32_t)), length,
                                      PASSKEY_DEPTHS, .scored = SCORED_TOKENS};
    bool ok = tokenizer_open(&tokenizer, &model->meta, err) || fail_in(err, "%s", model->path);
    for (int depth = 0; ok && depth < PASSKEY_DEPTHS; depth++)
        ok = build_chunk(passkey, &tokenizer, depth, err);
    tokenizer_close(&tokenizer);
    return ok;
}

struct passkey_result passkey_result(const struct passkey *passkey, const struct token_score *scores, int depth)
{
    struct passkey_result result = {true, 1};
    for (int64_t end = (depth + 1) * SCORED_TOKENS, i = end - passkey->key_tokens[depth]; i < end; i++) {
        result.found &= scores[i].top == corpus_target(&passkey->corpus, i);
        result.probability *= exp(-scores[i].nll);
    }
    return result;
}
