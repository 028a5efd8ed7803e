#include "verify/score_shares.h"

#include "common/digest.h"

#include <stdlib.h>

/* Raise it when struct token_score or the meaning of a score changes. */
#define VERSION 1

struct score_shares score_shares_of(const char *prefix, struct subject *subjects, int count, const struct corpus *whole)
{
    uint64_t identity = digest_number(VERSION, whole->length);
    identity = digest_bytes(identity, whole->tokens, whole->chunks * whole->length * (int64_t)sizeof *whole->tokens);
    for (const struct subject *subject = subjects; subject < subjects + count; subject++) {
        const struct file_set *files = &subject->model.files;
        identity = digest_number(identity, subject->arithmetic);
        for (int i = 0; i < files->count; i++)
            identity = digest_number(digest_number(identity, files->files[i]->size), files->files[i]->times.modified);
    }
    return (struct score_shares){prefix, subjects, count, identity};
}

char *score_share_path(const struct score_shares *shares, struct share share)
{
    return alloc_printf("%s-%d-of-%d", shares->prefix, share.number, share.count);
}

static uint64_t seal_of(const struct score_shares *shares, struct share share, struct span scores)
{
    return digest_span(digest_bytes(shares->identity, &share, sizeof share), scores);
}

struct text score_share_contents(const struct score_shares *shares, struct share share, const struct corpus *part)
{
    struct text contents = {0};
    for (int i = 0; i < shares->count; i++)
        text_add(&contents, shares->subjects[i].scores, (size_t)corpus_scored_count(part) * sizeof(struct token_score));
    uint64_t seal = seal_of(shares, share, text_span(&contents));
    text_add(&contents, &seal, sizeof seal);
    return contents;
}

static bool read_share(const struct score_shares *shares, struct share share, const struct corpus *whole,
                       struct error *err)
{
    int64_t per_chunk = corpus_scored(whole).count, first = share_end(share.number - 1, share.count, whole->chunks);
    int64_t each =
        (share_end(share.number, share.count, whole->chunks) - first) * per_chunk * (int64_t)sizeof(struct token_score);
    int64_t size = each * shares->count;
    char *path = score_share_path(shares, share), *scores = alloc_zeroed((size_t)size + 1, 1);
    struct file file = {0};
    uint64_t seal = 0;
    bool ok = file_open(&file, path, err) &&
              (file.size != size + (int64_t)sizeof seal ||
               (file_read(&file, 0, size, scores, err) && file_read(&file, size, sizeof seal, &seal, err))) &&
              (seal == seal_of(shares, share, (struct span){scores, (size_t)size}) ||
               fail(err, "%s: is damaged, or is from other models, another text or other options", path));
    for (int i = 0; ok && i < shares->count; i++)
        memcpy(shares->subjects[i].scores + first * per_chunk, scores + i * each, (size_t)each);
    file_close(&file);
    free(scores);
    free(path);
    return ok;
}

bool score_shares_join(const struct score_shares *shares, int count, const struct corpus *whole, struct error *err)
{
    bool ok = true;
    for (int i = 0; i < shares->count; i++)
        shares->subjects[i].scores = alloc_zeroed((size_t)corpus_scored_count(whole), sizeof(struct token_score));
    error_set(err, false, "the scores are not complete; run these shards again:");
    for (int number = 1; number <= count; number++) {
        struct error cause;
        if (read_share(shares, (struct share){number, count}, whole, &cause))
            continue;
        error_append(err, "\n  %s", cause.text);
        ok = false;
    }
    return ok;
}
