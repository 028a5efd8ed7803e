#include "verify/corpus.h"

#include "engine/tokenizer/tokenizer.h"
#include "verify/calibration_text.h"

#include <stdlib.h>

#define MAX_TEXT (256 * MIB)

bool corpus_read_text(const struct corpus_options *options, struct text *text, struct error *err)
{
    bool ok = options->calibration ? calibration_text_load(options->path, MAX_TEXT, text, err)
                                   : file_load(options->path, MAX_TEXT, text, err) &&
                                         (text_check_format(text_span(text), err) || fail_in(err, "%s", options->path));
    if (!options->binary && span_ends(text_span(text), "\n"))
        text->size--;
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

static void place_bos(struct corpus *corpus, const struct tokenizer *tokenizer)
{
    for (int64_t chunk = 0; tokenizer->add_bos && chunk < corpus->chunks; chunk++)
        corpus->tokens[chunk * corpus->length] = tokenizer->bos;
}

bool corpus_cut(struct corpus *corpus, const struct corpus_options *options, struct span text,
                const struct model *model, struct error *err)
{
    struct tokenizer tokenizer = {0};
    struct token_list tokens = {0};
    if (options->max_chunks && options->first_chunk >= 0)
        tokens.enough = ((int64_t)options->first_chunk + MAX(options->max_chunks, 2)) * options->context;
    bool ok = tokenizer_open(&tokenizer, &model->meta, err) || fail_in(err, "%s", model->path);
    if (ok && options->parse_special)
        tokenizer_parse_special(&tokenizer, &model->meta);
    if (tokenizer.add_bos)
        APPEND(tokens.ids, tokens.count, tokenizer.bos);
    ok = ok && (tokenizer_encode(&tokenizer, text, &tokens, err) || fail_in(err, "%s", options->path)) &&
         skip_chunks(options, &tokens, err);

    *corpus = (struct corpus){tokens.ids, options->context, tokens.count / options->context};
    if (options->max_chunks)
        corpus->chunks = MIN(corpus->chunks, options->max_chunks);
    if (ok)
        place_bos(corpus, &tokenizer);
    tokenizer_close(&tokenizer);
    return ok;
}

bool corpus_load(struct corpus *corpus, const struct corpus_options *options, const struct model *model,
                 struct error *err)
{
    struct text text = {0};
    bool ok = corpus_read_text(options, &text, err) && corpus_cut(corpus, options, text_span(&text), model, err);
    text_free(&text);
    return ok;
}

bool corpus_adopt(struct corpus *corpus, const struct model *model, struct error *err)
{
    for (int64_t i = 0; i < corpus->chunks * corpus->length; i++)
        if (corpus->tokens[i] < 0 || corpus->tokens[i] >= model->hp.vocab)
            return fail(err, "has token %d, which %s has not", corpus->tokens[i], model->path);
    struct tokenizer tokenizer = {0};
    bool ok = tokenizer_open(&tokenizer, &model->meta, err) || fail_in(err, "%s", model->path);
    if (ok)
        place_bos(corpus, &tokenizer);
    tokenizer_close(&tokenizer);
    return ok;
}

bool corpus_take_share(struct corpus *corpus, struct share share, struct error *err)
{
    if (!share.count)
        return true;
    if (share.count > corpus->chunks)
        return fail(err, "%" PRId64 " chunks cannot be divided among %d shards", corpus->chunks, share.count);
    corpus->first_chunk = share_end(share.number - 1, share.count, corpus->chunks);
    corpus->chunks = share_end(share.number, share.count, corpus->chunks) - corpus->first_chunk;
    memmove(corpus->tokens, corpus->tokens + corpus->first_chunk * corpus->length,
            (size_t)(corpus->chunks * corpus->length) * sizeof *corpus->tokens);
    return true;
}

void corpus_free(struct corpus *corpus)
{
    free(corpus->tokens);
    *corpus = (struct corpus){0};
}
