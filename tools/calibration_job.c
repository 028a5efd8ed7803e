#include "tools/calibration_job.h"

#include "tools/run_options.h"
#include "verify/calibration_text.h"

#include <stdlib.h>

/* A short text is cut finer, so that less of it is held out or left over. */
#define SHORT_CONTEXT 128
#define CHUNKS_PER_HELD_OUT 16
#define MOST_HELD_OUT 4

/* Outputs that share a run of the original, unless --memory is given. More would save little. */
#define USUALLY_AT_ONCE 4

#define AT(field) offsetof(struct calibration_job, field)

/* clang-format off */
const struct option calibration_options[] = {
    {"--calibrate",     OPTION_TEXT, "TEXT", AT(text),                      "fit the weights to a text: plain, JSON Lines, or 'default' for the built-in one"},
    {"--target-size",   OPTION_SIZE, "SIZE", AT(budget.bytes),              "calibrate, and choose each tensor's type for a GGUF of this size, such as 12GB"},
    {"--target-bpw",    OPTION_REAL, "X",    AT(budget.bits_per_weight),    "likewise, for X bits per weight"},
    {"--chunks",        OPTION_INT,  "N",    AT(chunks),                    "fit on the text's first N chunks (default: as many as the model needs)"},
    {"-c|--ctx-size",   OPTION_INT,  "N",    AT(context),                   "tokens in a chunk (default 512)"},
    {"--memory",        OPTION_SIZE, "SIZE", AT(memory),                    "memory for calibration (default 1.9G for each 1024 of the model's width)"},
    {"--parse-special", OPTION_FLAG, NULL,   AT(parse_special),             "read control tokens in the text as such"},
    {"--no-drift",      OPTION_FLAG, NULL,   AT(calibration.without_drift), "use error feedback alone, in about half the time"},
    {0},
};
/* clang-format on */

bool calibration_check_usage(struct calibration_job *job, struct error *err)
{
    struct budget *budget = &job->budget;
    if (budget->bytes == 0 || budget->bits_per_weight == 0 || (budget->bytes > 0 && budget->bits_per_weight > 0))
        return fail_usage(err, "expected one of --target-size and --target-bpw, above 0");
    *budget = (struct budget){MAX(budget->bytes, 0), MAX(budget->bits_per_weight, 0)};
    if (!job->text && calibration_has_budget(job))
        job->text = DEFAULT_TEXT_PATH;
    if (!job->text && (job->chunks != NOT_GIVEN || job->context != NOT_GIVEN || job->memory != NOT_GIVEN ||
                       job->parse_special || job->calibration.without_drift))
        return fail_usage(err, "--chunks, -c, --memory, --parse-special and --no-drift need --calibrate");
    if (job->context != NOT_GIVEN && !run_check_context(job->context, "-c", err))
        return false;
    return job->chunks == NOT_GIVEN || job->chunks > 0 || fail_usage(err, "--chunks must be at least 1");
}

static bool load_text(const struct calibration_job *job, const struct model *model, struct corpus *all,
                      struct error *err)
{
    int usual = MAX(MIN(RUN_DEFAULTS.context, model->hp.context), MIN_CONTEXT);
    struct corpus_options options = {job->text, .context = job->context == NOT_GIVEN ? usual : job->context,
                                     .parse_special = job->parse_special, .calibration = true};
    bool ok = corpus_load(all, &options, model, err);
    if (job->context != NOT_GIVEN || usual <= SHORT_CONTEXT || !all->tokens ||
        (ok && all->chunks >= CHUNKS_PER_HELD_OUT))
        return ok;
    corpus_free(all);
    options.context = SHORT_CONTEXT;
    return corpus_load(all, &options, model, err);
}

static bool count_chunks(const struct calibration_job *job, const struct session *session, const struct model *model,
                         int64_t length, int64_t *chunks, struct error *err)
{
    const struct calibration_needs *needs = &job->needs;
    int64_t room = calibration_room(needs, job->memory == NOT_GIVEN ? needs->memory : job->memory);
    room = MIN(room, INT32_MAX / MAX(model->hp.experts_used, 1)) / length; /* the routing's rows have 32 bits */
    *chunks = MIN(*chunks, job->chunks == NOT_GIVEN ? divide_up(needs->tokens, length) : job->chunks);
    int64_t tokens = *chunks * length, megabytes = divide_up(calibration_memory(needs, tokens), 1000000);
    if (room < (job->chunks == NOT_GIVEN ? 1 : *chunks))
        return fail(err, "%s: calibrating on %" PRId64 " tokens needs --memory %" PRId64 "M", model->path, tokens,
                    megabytes);
    if (room < *chunks * 3 / 4)
        report_note(&session->reporter,
                    "there is memory for %" PRId64 " tokens; --memory %" PRId64 "M would fit %" PRId64
                    ", for a better result",
                    room * length, megabytes, tokens);
    *chunks = MIN(*chunks, room);
    return true;
}

/* `count` chunks, spread evenly over those from `first` up to `end`. */
static struct corpus take_chunks(const struct corpus *all, struct range from, int64_t count)
{
    struct corpus taken = {alloc_zeroed((size_t)(count * all->length), sizeof *all->tokens), all->length, count};
    for (int64_t i = 0; i < count; i++)
        memcpy(taken.tokens + i * all->length,
               all->tokens + (from.first + i * (from.end - from.first) / count) * all->length,
               (size_t)all->length * sizeof *all->tokens);
    return taken;
}

int64_t calibration_tokens(const struct calibration_job *job)
{
    return job->fitted.chunks * job->fitted.length;
}

static int64_t memory_per_output(const struct calibration_job *job)
{
    return job->needs.per_output.fixed + calibration_tokens(job) * job->needs.per_output.per_token;
}

int64_t calibration_peak_memory(const struct calibration_job *job)
{
    return calibration_memory(&job->needs, calibration_tokens(job)) +
           (job->calibration.at_once - 1) * memory_per_output(job);
}

/* The tokens come first, so that no output depends on the others. */
static int count_at_once(const struct calibration_job *job)
{
    int64_t spare = job->memory - calibration_memory(&job->needs, calibration_tokens(job));
    int64_t room = job->memory == NOT_GIVEN ? USUALLY_AT_ONCE : 1 + spare / memory_per_output(job);
    return job->calibration.without_drift ? 1 : (int)MIN(room, job->outputs);
}

bool calibration_prepare(struct calibration_job *job, const struct session *session, const struct model *model,
                         bool experts_only, struct error *err)
{
    struct corpus all = {0};
    job->needs = calibration_needs(model, experts_only, session->isa);
    bool ok = load_text(job, model, &all, err);
    int64_t held_out = MIN(MAX(all.chunks / CHUNKS_PER_HELD_OUT, 1), MOST_HELD_OUT), usable = all.chunks - held_out;
    int64_t chunks = usable;
    ok = ok && count_chunks(job, session, model, all.length, &chunks, err);
    if (ok) {
        job->fitted = take_chunks(&all, (struct range){0, job->chunks == NOT_GIVEN ? usable : chunks}, chunks);
        job->held_out = take_chunks(&all, (struct range){usable, all.chunks}, held_out);
        job->calibration.tokens = job->fitted.tokens;
        job->calibration.length = all.length;
        job->calibration.chunks = chunks;
        job->calibration.at_once = count_at_once(job);
        job->calibration.device = session->device;
        ok = !session->device || device_check(session->device, session->isa, model, ARITHMETIC_RUNTIME,
                                              job->fitted.tokens, all.length, err);
    }
    corpus_free(&all);
    return ok;
}

struct corpus calibration_sample(const struct calibration_job *job, int64_t tokens)
{
    const struct corpus *all = &job->fitted;
    struct corpus sample =
        take_chunks(all, (struct range){0, all->chunks}, MIN(MAX(tokens / all->length, 1), all->chunks));
    sample.length = MIN(sample.length, tokens);
    return sample;
}

void calibration_free(struct calibration_job *job)
{
    corpus_free(&job->fitted);
    corpus_free(&job->held_out);
}
