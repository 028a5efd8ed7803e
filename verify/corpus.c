#include "verify/corpus.h"

#include "engine/tokenizer/tokenizer.h"
#include "verify/calibration_text.h"

#include <stdlib.h>

#define MAX_TEXT (256 * MIB)

static bool tokenize(const struct corpus_options *options, const struct tokenizer *tokenizer, struct token_list *tokens,
                     struct error *err)
{
    struct text text = {0};
    bool ok = options->calibration ? calibration_text_load(options->path, MAX_TEXT, &text, err)
                                   : file_load(options->path, MAX_TEXT, &text, err);
    if (!options->binary && span_ends(text_span(&text), "\n"))
        text.size--;
    if (tokenizer->add_bos)
        APPEND(tokens->ids, tokens->count, tokenizer->bos);
    ok = ok && (tokenizer_encode(tokenizer, text_span(&text), tokens, err) || fail_in(err, "%s", options->path));
    text_free(&text);
    return ok;
}

/* Like llama.cpp's tools, it wants two chunks at least. */
static bool skip_chunks(const struct corpus_options *options, struct token_list *tokens, struct error *err)
{
    int64_t length = options->context, skipped = options->first_chunk * length;
    if (tokens->count < 2 * length)
        return fail(err,
                    "%s: has %" PRId64 " tokens, but a context of %" PRId64 " needs at least %" PRId64
                    "; use a longer text or a smaller -c",
                    options->path, tokens->count, length, 2 * length);
    if (skipped < 0 || tokens->count - skipped < 2 * length)
        return fail(err,
                    "%s: has %" PRId64 " chunks of %" PRId64 " tokens and 2 must be left, so 0 to %" PRId64
                    " can be skipped, not %d",
                    options->path, tokens->count / length, length, tokens->count / length - 2, options->first_chunk);
    tokens->count -= skipped;
    if (skipped)
        memmove(tokens->ids, tokens->ids + skipped, (size_t)tokens->count * sizeof *tokens->ids);
    return true;
}

bool corpus_load(struct corpus *corpus, const struct corpus_options *options, const struct model *model,
                 struct error *err)
{
    struct tokenizer tokenizer = {0};
    struct token_list tokens = {0};
    int64_t length = options->context;
    bool ok = tokenizer_open(&tokenizer, &model->meta, err) || fail_in(err, "%s", model->path);
    if (ok && options->parse_special)
        tokenizer_parse_special(&tokenizer, &model->meta);
    ok = ok && tokenize(options, &tokenizer, &tokens, err) && skip_chunks(options, &tokens, err);

    *corpus = (struct corpus){tokens.ids, length, tokens.count / length};
    if (options->max_chunks)
        corpus->chunks = MIN(corpus->chunks, options->max_chunks);
    for (int64_t chunk = 0; ok && tokenizer.add_bos && chunk < corpus->chunks; chunk++)
        corpus->tokens[chunk * length] = tokenizer.bos;
    tokenizer_close(&tokenizer);
    return ok;
}

void corpus_free(struct corpus *corpus)
{
    free(corpus->tokens);
    *corpus = (struct corpus){0};
}
