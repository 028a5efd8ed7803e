/* ingot-imatrix: gathers and merges importance matrices. */
#include "formats/model/derive.h"
#include "quant/collector.h"
#include "tools/imatrix_copies.h"
#include "tools/imatrix_report.h"
#include "tools/run_options.h"

#include <stdlib.h>
#include <sys/stat.h>

#define DEFAULT_OUTPUT "imatrix.gguf"

struct values {
    const char *model, *text, *binary_text, *output, *format;
    struct word_list in_files;
    int first_chunk, output_frequency, save_frequency;
    bool process_output, parse_special, no_ppl, show_statistics, force;
    struct share share;
    struct run_values run;
};

#define AT(field) offsetof(struct values, field)

/* clang-format off */
static const struct option options[] = {
    {"-m|--model",                OPTION_TEXT, "MODEL",    AT(model),            "a GGUF or a checkpoint folder"},
    {"-f|--file",                 OPTION_TEXT, "TEXT",     AT(text),             "the calibration text, or `default` for the built-in one"},
    {"-bf|--binary-file",         OPTION_TEXT, "TEXT",     AT(binary_text),      "the same, keeping a final newline"},
    {"-o|--output|--output-file", OPTION_TEXT, "FILE",     AT(output),           "the file to write (default " DEFAULT_OUTPUT ")"},
    {"--output-format",           OPTION_TEXT, "gguf|dat", AT(format),           "its format, whatever its name (default gguf)"},
    {"--force",                   OPTION_FLAG, NULL,       AT(force),            "replace an output that exists"},
    {"--in-file",                 OPTION_LIST, "A,B",      AT(in_files),         "add these importance matrices; needs no model or text"},
    {"--chunk|--from-chunk",      OPTION_INT,  "N",        AT(first_chunk),      "skip the first N chunks"},
    {"--shard",                   OPTION_SHARE, "I/N",     AT(share),            "run only share I of N of the chunks; --in-file adds the results"},
    {"--process-output",          OPTION_FLAG, NULL,       AT(process_output),   "give the head an entry too"},
    {"--parse-special",           OPTION_FLAG, NULL,       AT(parse_special),    "read control tokens in the text as such"},
    {"--no-ppl",                  OPTION_FLAG, NULL,       AT(no_ppl),           "do not measure perplexity, which is faster"},
    {"-ofreq|--output-frequency", OPTION_INT,  "N",        AT(output_frequency), "renew a copy to resume from about every N chunks (default 10)"},
    {"--save-frequency",          OPTION_INT,  "N",        AT(save_frequency),   "keep a copy, FILE.at_CHUNKS, of every Nth chunk's result"},
    {"--show-statistics",         OPTION_FLAG, NULL,       AT(show_statistics),  "print each entry's statistics; without -f or -o, write nothing"},
    {"--ppl", OPTION_IGNORED},
    {0},
};
/* clang-format on */

struct job {
    const struct session *session;
    const struct values *values;
    const char *text;       /* NULL if files are only merged */
    struct subject subject; /* its model's files are all the inputs, even without a model */
    struct corpus corpus;
    struct collector collector;
    struct imatrix_sum sum;
    struct imatrix_copies copies;
    struct running_report running;
};

static bool check_usage(const struct session *session, const struct values *values, struct error *err)
{
    bool has_text = values->text || values->binary_text;
    if (session->words.count)
        return fail_usage(err, "unexpected argument '%s'", session->words.words[0]);
    if (has_text ? !values->model || (values->text && values->binary_text) : !values->in_files.count)
        return fail_usage(err, "expected -m MODEL and one -f TEXT, or --in-file");
    if (!choices_have("gguf|dat", span_of(values->format)))
        return fail_usage(err, "--output-format must be gguf or dat");
    if (values->first_chunk < 0 || values->output_frequency < 0 || values->save_frequency < 0)
        return fail_usage(err, "--from-chunk, -ofreq and --save-frequency cannot be negative");
    if (values->share.count && (!has_text || !values->output || values->in_files.count))
        return fail_usage(err, "--shard needs a text and an -o of its own, and takes no --in-file");
    if (values->output && !*values->output)
        return fail_usage(err, "-o needs a file name");
    return run_check_usage(&values->run, err);
}

/* A checkpoint gets the entries and the rounding of its GGUF, which may have a head of its own and has F32 gates. */
static void match_gguf(struct model *model)
{
    if (model->arch->quirks & NEEDS_HEAD)
        model_untie(model);
    for (struct tensor *tensor = model->tensors; tensor < model->tensors + model->tensor_count; tensor++)
        if (tensor->role == T_ROUTER || tensor->role == T_SHARED_WEIGHT)
            *tensor->views = view_change(&model->arena, *tensor->views, (struct change){.scale = 1});
}

static bool open_model(struct job *job, struct error *err)
{
    struct model *model = &job->subject.model;
    struct collector_options collecting = {job->copies.output.path, job->values->process_output};
    if (!session_open_model(job->session, model, job->values->model, READ_MODEL, err))
        return false;
    if (model->is_checkpoint)
        match_gguf(model);
    return checkpoint_check_output(model, job->copies.output.path, err) &&
           collector_open(&job->collector, model, collecting, &job->sum, err);
}

static bool add_files(struct job *job, const char *list, struct error *err)
{
    char *paths = alloc_printf("%s", list), *rest = paths;
    bool ok = true;
    for (const char *path; ok && (path = strsep(&rest, ","));)
        ok = *path ? imatrix_sum_add_file(&job->sum, path, &job->subject.model.files, err)
                   : fail_usage(err, "--in-file: '%s' has an empty name", list);
    free(paths);
    return ok;
}

static bool open_inputs(struct job *job, struct error *err)
{
    const struct values *values = job->values;
    bool ok = !values->model || open_model(job, err);
    for (int i = 0; ok && i < values->in_files.count; i++)
        ok = add_files(job, values->in_files.words[i], err);
    if (job->text || !job->sum.chunk_size)
        job->sum.chunk_size = values->run.context;

    /* A text that is a file joins the inputs, so that no output takes its place. */
    struct stat status;
    bool is_file = job->text && stat(job->text, &status) == 0 && S_ISREG(status.st_mode);
    return ok && (!is_file || file_set_open(&job->subject.model.files, job->text, err));
}

static bool check_output(const struct job *job, struct error *err)
{
    struct imatrix_target output = job->copies.output;
    if (!output.legacy && span_ends(span_of(output.path), ".dat"))
        report_note(&job->session->reporter, "%s will be a GGUF; --output-format dat gives the legacy format",
                    output.path);
    return imatrix_check_target(output, err);
}

static bool wave_done(const struct evaluation *evaluation, int64_t first, int64_t end, struct error *err)
{
    struct job *job = evaluation->context;
    if (!evaluation->unscored && !job->session->json)
        print_running(&job->running, evaluation, first, end);
    job->sum.chunks += end - first;
    return copies_save(&job->copies, &job->sum, first, end, job->corpus.chunks, err);
}

static bool gather(struct job *job, struct estimate *ppl, struct error *err)
{
    const struct values *values = job->values;
    struct corpus_options text = {
        .path = job->text,
        .binary = values->binary_text,
        .context = values->run.context,
        .max_chunks = MAX(values->run.chunks, 0),
        .first_chunk = values->first_chunk,
        .parse_special = values->parse_special,
        .calibration = true,
    };
    struct evaluation evaluation = {
        .subjects = &job->subject,
        .count = 1,
        .corpus = &job->corpus,
        .memory = values->run.memory,
        .isa = job->session->isa,
        .reporter = &job->session->reporter,
        .device = job->session->device,
        .observer = &job->collector.observer,
        .unscored = values->no_ppl,
        .period = values->save_frequency,
        .wave_done = wave_done,
        .context = job,
    };
    APPEND(job->sum.datasets.names, job->sum.datasets.count, alloc_printf("%s", job->text));
    bool ok = corpus_load(&job->corpus, &text, &job->subject.model, err) &&
              corpus_take_share(&job->corpus, values->share, err) &&
              copies_check(&job->copies, &job->sum, job->corpus.chunks, err) && evaluate(&evaluation, err);
    if (ok && !values->no_ppl)
        *ppl = summarize(job->subject.scores, NULL, corpus_scored_count(&job->corpus)).ppl;
    return ok;
}

static bool run(struct session *session, void *context, struct error *err)
{
    const struct values *values = context;
    if (!check_usage(session, values, err) || !session_open_device(session, values->run.device, err))
        return false;

    struct job job = {session, values, values->text ? values->text : values->binary_text,
                      .subject.arithmetic = ARITHMETIC_RUNTIME, .running.session = session};
    struct imatrix_target output = {values->output ? values->output : DEFAULT_OUTPUT,
                                    strcmp(values->format, "dat") == 0, values->force, &job.subject.model.files};
    job.copies = (struct imatrix_copies){output, values->save_frequency, values->output_frequency};
    bool writes = job.text || values->output || !values->show_statistics;
    struct imatrix_result result = {&job.sum, writes ? output.path : NULL, .with_statistics = values->show_statistics};

    bool ok = open_inputs(&job, err) && (!writes || check_output(&job, err)) &&
              (!job.text || gather(&job, &result.ppl, err)) && (!writes || imatrix_write(&job.sum, output, err));
    copies_release(&job.copies, ok);
    ok = ok && print_imatrix(session, &result, err);

    imatrix_sum_free(&job.sum);
    collector_close(&job.collector);
    corpus_free(&job.corpus);
    free(job.subject.scores);
    model_close(&job.subject.model);
    return ok;
}

int main(int argc, char **argv)
{
    struct values values = {.format = "gguf", .output_frequency = 10, .run = RUN_DEFAULTS};
    const struct command command = {
        "ingot-imatrix",
        "-m MODEL -f TEXT [-o FILE] [options]\n       ingot-imatrix --in-file A,B [-o FILE] [options]\n\n"
        "Measures how strongly a text drives each input channel of each matrix, for ingot-quantize and llama-quantize.",
        {{options, &values}, {run_options, &values.run}},
        run,
    };
    return command_main(&command, argc, argv);
}
