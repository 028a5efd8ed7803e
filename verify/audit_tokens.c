#include "verify/audit.h"

#include "engine/tokenizer/tokenizer.h"
#include "verify/default_text.h"

#include <stdlib.h>

#define SHOWN_TOKENS 4

static void add_tokens(struct text *text, const struct tokenizer *tokenizer, struct token_list tokens, int64_t first)
{
    for (int64_t i = first; i < MIN(first + SHOWN_TOKENS, tokens.count); i++)
        text_add_format(text, "[%.*s]", SPAN_ARGS(tokenizer->tokens[tokens.ids[i]]));
}

static bool compare_on(const struct tokenizer tokenizers[2], struct span text, const char *name, json_t *findings,
                       struct error *err)
{
    struct token_list lists[2] = {0};
    bool ok = tokenizer_encode(&tokenizers[0], text, &lists[0], err) &&
              tokenizer_encode(&tokenizers[1], text, &lists[1], err);
    int64_t at = 0;
    while (at < MIN(lists[0].count, lists[1].count) && lists[0].ids[at] == lists[1].ids[at])
        at++;
    if (ok && at < MAX(lists[0].count, lists[1].count)) {
        struct text shown = {0};
        add_tokens(&shown, &tokenizers[0], lists[0], at);
        text_add_string(&shown, ", but ");
        add_tokens(&shown, &tokenizers[1], lists[1], at);
        audit_add(findings, "from token %" PRId64 " on, %s becomes %s in the reference", at, name, shown.data);
        text_free(&shown);
    }
    free(lists[0].ids);
    free(lists[1].ids);
    return ok;
}

static void compare_special(const struct model *model, const struct model *reference,
                            const struct tokenizer tokenizers[2], json_t *findings)
{
    int ends[] = {NO_TOKEN, NO_TOKEN}, starts[2];
    struct error ignored;
    for (int i = 0; i < 2; i++) {
        starts[i] = tokenizers[i].add_bos ? tokenizers[i].bos : NO_TOKEN;
        meta_read(i ? &reference->meta : &model->meta, "tokenizer.ggml.eos_token_id", META_U32, &ends[i], &ignored);
    }
    if (starts[0] != starts[1])
        audit_add(findings, "the token that starts a text (BOS) is %d, but %d in the reference (-1 is none)", starts[0],
                  starts[1]);
    if (ends[0] != ends[1])
        audit_add(findings, "the token that ends a text (EOS) is %d, but %d in the reference (-1 is none)", ends[0],
                  ends[1]);
}

bool audit_tokens(const struct model *model, const struct model *reference, struct span text, json_t *findings,
                  struct error *err)
{
    struct tokenizer tokenizers[2] = {0};
    bool ok = (tokenizer_open(&tokenizers[0], &model->meta, err) || fail_in(err, "%s", model->path)) &&
              (tokenizer_open(&tokenizers[1], &reference->meta, err) || fail_in(err, "%s", reference->path)) &&
              compare_on(tokenizers, text, "the text", findings, err) &&
              compare_on(tokenizers, default_text(), "the built-in text", findings, err);
    if (ok)
        compare_special(model, reference, tokenizers, findings);
    tokenizer_close(&tokenizers[0]);
    tokenizer_close(&tokenizers[1]);
    return ok;
}
