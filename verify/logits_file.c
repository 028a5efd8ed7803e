#include "verify/logits_file.h"

#include <math.h>
#include <stdlib.h>

#define MAGIC "_logits_"
#define RANGE 16.0F
#define LARGEST_CODE 65535.0F

/* Logits at a time. The head is read once for each such block. */
#define BLOCK_LOGITS (24 << 20)

struct header {
    char magic[8];
    int32_t context, vocabulary, chunks;
};

struct row {
    float step, floor;
    uint16_t codes[];
};

/* Of one position's logits, once they are divided. */
struct spread {
    float least, best, log_sum; /* log p = logit - log_sum */
    int32_t top;
};

static int64_t row_bytes(const struct logits_file *logits)
{
    return (int64_t)sizeof(struct row) + 2 * round_up(logits->vocabulary, 2);
}

static struct row *row_at(const struct logits_file *logits, int64_t index)
{
    return (struct row *)((char *)logits->rows.data + index * row_bytes(logits));
}

/* Returns the file's size. */
static int64_t lay_out(struct logits_file *logits, const struct corpus *corpus, int vocabulary)
{
    logits->vocabulary = vocabulary;
    logits->rows_at = (int64_t)sizeof(struct header) + corpus->chunks * corpus->length * (int64_t)sizeof(int32_t);
    return logits->rows_at + corpus_scored_count(corpus) * row_bytes(logits);
}

static struct spread divide(float *values, int64_t count, float divisor)
{
    struct spread spread = {INFINITY, -INFINITY};
    double sum = 0;
    for (int32_t i = 0; i < count; i++) {
        values[i] /= divisor;
        spread.least = MIN(spread.least, values[i]);
        spread.top = values[i] > spread.best ? i : spread.top;
        spread.best = MAX(values[i], spread.best);
    }
    for (int64_t i = 0; i < count; i++)
        sum += expf(values[i] - spread.best);
    spread.log_sum = spread.best + (float)log(sum);
    return spread;
}

/* Computes the logits of a block that starts at row `at` of the pass. Returns its rows, or 0 on failure. */
static int64_t compute_block(struct logits_file *logits, struct pass *pass, int64_t at, struct error *err)
{
    int64_t count = MIN(divide_up(BLOCK_LOGITS, logits->vocabulary), pass->hidden.rows - at);
    bool ok = buffer_reserve(&logits->logits, type_bytes(TYPE_F32, count * logits->vocabulary), err) &&
              buffer_reserve(&logits->rows, count * row_bytes(logits), err) &&
              head_logits(pass, at, count, logits->logits.data, err);
    return ok ? count : 0;
}

bool logits_file_create(struct logits_file *logits, const char *path, const struct model *model,
                        const struct corpus *corpus, const struct file_set *inputs, struct error *err)
{
    struct text start = {0};
    int32_t sizes[] = {(int32_t)corpus->length, model->hp.vocab, (int32_t)corpus->chunks};
    text_add_string(&start, MAGIC);
    text_add(&start, sizes, sizeof sizes);
    text_add(&start, corpus->tokens, (size_t)(corpus->chunks * corpus->length) * sizeof *corpus->tokens);
    output_add(&logits->output, path, start, lay_out(logits, corpus, model->hp.vocab));
    return output_create(&logits->output, inputs, err);
}

static void encode_row(float *values, int64_t count, float divisor, struct row *row)
{
    struct spread spread = divide(values, count, divisor);
    float least = MAX(spread.least, spread.best - RANGE);
    row->step = (spread.best - least) / LARGEST_CODE;
    row->floor = least - spread.log_sum;
    row->codes[round_up(count, 2) - 1] = 0;
    for (int64_t i = 0; i < count; i++) {
        float code = (values[i] - least) / row->step + 0.5F;
        row->codes[i] = code > 0 ? (uint16_t)MIN(code, LARGEST_CODE) : 0;
    }
}

bool logits_file_add(struct logits_file *logits, struct pass *pass, int64_t first, struct error *err)
{
    for (int64_t at = 0, count; at < pass->hidden.rows; at += count) {
        count = compute_block(logits, pass, at, err);
#pragma omp parallel for
        for (int64_t i = 0; i < count; i++)
            encode_row((float *)logits->logits.data + i * logits->vocabulary, logits->vocabulary,
                       pass->model->hp.logit_divisor, row_at(logits, i));
        if (!count || !output_write(logits->output.files, logits->rows_at + (first + at) * row_bytes(logits),
                                    logits->rows.data, count * row_bytes(logits), err))
            return false;
    }
    return true;
}

/* Like llama-perplexity, it leaves out the tokens whose stored probability is below e^-16. */
static void score_row(float *values, int64_t count, float divisor, const struct row *row, int32_t target,
                      struct token_score *score, struct token_score *base)
{
    struct spread spread = divide(values, count, divisor);
    *score = (struct token_score){spread.log_sum - values[target], 0, spread.top};
    *base = (struct token_score){-(row->floor + row->step * (float)row->codes[target])};
    for (int32_t i = 0; i < count; i++) {
        float log_p = row->floor + row->step * (float)row->codes[i];
        base->top = row->codes[i] > row->codes[base->top] ? i : base->top;
        if (log_p > -RANGE)
            score->kld += expf(log_p) * (log_p - (values[i] - spread.log_sum));
    }
}

/* The best code is the largest, and stands for a probability. */
static bool check_row(const struct logits_file *logits, const struct row *row, struct error *err)
{
    float best = row->floor + row->step * LARGEST_CODE;
    return (row->step >= 0 && best < 0.01F && best > -RANGE && row->floor < 0) || logits->vocabulary == 1 ||
           fail(err, "%s: holds log-probabilities that cannot be; it is damaged, or its model gave NaN",
                logits->file.path);
}

bool logits_file_score(struct logits_file *logits, struct pass *pass, const struct corpus *corpus, int64_t first,
                       struct token_score *scores, struct token_score *base, struct error *err)
{
    for (int64_t at = 0, count; at < pass->hidden.rows; at += count) {
        int64_t number = first + at, stored = number + corpus->first_chunk * corpus_scored(corpus).count;
        count = compute_block(logits, pass, at, err);
        bool ok = count && file_read(&logits->file, logits->rows_at + stored * row_bytes(logits),
                                     count * row_bytes(logits), logits->rows.data, err);
        for (int64_t i = 0; ok && i < count; i++)
            ok = check_row(logits, row_at(logits, i), err);
        if (!ok)
            return false;
#pragma omp parallel for
        for (int64_t i = 0; i < count; i++)
            score_row((float *)logits->logits.data + i * logits->vocabulary, logits->vocabulary,
                      pass->model->hp.logit_divisor, row_at(logits, i), corpus_target(corpus, number + i),
                      &scores[number + i], &base[number + i]);
    }
    return true;
}

bool logits_file_open(struct logits_file *logits, const char *path, const struct model *model, struct corpus *corpus,
                      struct error *err)
{
    struct header header = {0};
    if (!file_open(&logits->file, path, err) ||
        !file_read(&logits->file, 0, MIN(logits->file.size, (int64_t)sizeof header), &header, err))
        return false;
    if (memcmp(header.magic, MAGIC, sizeof header.magic) != 0 || header.context < MIN_CONTEXT ||
        header.context > MAX_CONTEXT || header.chunks < 1 || (int64_t)header.chunks * header.context > INT32_MAX)
        return fail(err, "%s: is not a logits file of llama-perplexity", path);
    if (header.vocabulary != model->hp.vocab)
        return fail(err, "%s: was made with a vocabulary of %d tokens, and %s has %d", path, header.vocabulary,
                    model->path, model->hp.vocab);
    *corpus = (struct corpus){NULL, header.context, header.chunks};
    if (logits->file.size != lay_out(logits, corpus, header.vocabulary))
        return fail(err, "%s: has not the size of its %d chunks; the run that wrote it did not finish", path,
                    header.chunks);
    corpus->tokens = alloc_zeroed((size_t)(corpus->chunks * corpus->length), sizeof *corpus->tokens);
    return file_read(&logits->file, sizeof header, logits->rows_at - (int64_t)sizeof header, corpus->tokens, err) &&
           (corpus_adopt(corpus, model, err) || fail_in(err, "%s", path));
}

void logits_file_close(struct logits_file *logits)
{
    output_close(&logits->output);
    file_close(&logits->file);
    buffer_free(&logits->logits);
    buffer_free(&logits->rows);
}
