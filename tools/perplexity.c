/* ingot-perplexity: perplexity, and divergence from a reference. */
#include "tools/perplexity_report.h"

#include "converters/kt/kt.h"
#include "tools/run_options.h"

#include <math.h>
#include <stdlib.h>

struct values {
    struct word_list models;
    const char *reference, *reference_adapter, *experts, *text, *binary_text, *arithmetic;
    int output_type, stride;
    struct run_values run;
    struct gates gates;
};

#define AT(field) offsetof(struct values, field)

/* clang-format off */
static const struct option options[] = {
    {"-m|--model",          OPTION_LIST, "MODEL", AT(models),              "a GGUF or a checkpoint folder; repeat it to score several"},
    {"-f|--file",           OPTION_TEXT, "TEXT",  AT(text),                "the text to score"},
    {"-bf|--binary-file",   OPTION_TEXT, "TEXT",  AT(binary_text),         "the same, keeping a final newline"},
    {"--reference",         OPTION_TEXT, "MODEL", AT(reference),           "also measure KL divergence from this model"},
    {"--reference-lora",    OPTION_TEXT, "PATH",  AT(reference_adapter),   "merge an adapter into the reference; --lora merges only into -m"},
    {"--experts",           OPTION_TEXT, "DIR",   AT(experts),             "take the routed experts from a KTransformers folder"},
    {"--max-kld",           OPTION_REAL, "X",     AT(gates.max_kld),       "exit 3 if the mean KL divergence is above X"},
    {"--max-ppl-ratio",     OPTION_REAL, "X",     AT(gates.max_ppl_ratio), "exit 3 if perplexity is above X times the reference's"},
    {"--arithmetic",        OPTION_TEXT, "MODE",  AT(arithmetic),          "runtime (default if quantized) or exact"},
    {"--ppl-output-type",   OPTION_INT,  "0|1",   AT(output_type),         "1 prints the running value as a table"},
    {"--ppl-stride",        OPTION_INT,  "0",     AT(stride),              "only 0 is supported"},
    {"--kl-divergence|--kl-divergence-base|--save-all-logits", OPTION_UNSUPPORTED, .help = "pass --reference MODEL, which needs no logits file"},
    {"--hellaswag|--winogrande|--multiple-choice",             OPTION_UNSUPPORTED, .help = "only perplexity is measured"},
    {0},
};
/* clang-format on */

static bool check_usage(const struct session *session, const struct values *values, struct error *err)
{
    if (session->words.count)
        return fail_usage(err, "unexpected argument '%s'", session->words.words[0]);
    if (!values->models.count || !values->text == !values->binary_text)
        return fail_usage(err, "expected -m MODEL and one -f TEXT");
    if (!values->reference &&
        (isfinite(values->gates.max_kld) || isfinite(values->gates.max_ppl_ratio) || values->reference_adapter))
        return fail_usage(err, "--max-kld, --max-ppl-ratio and --reference-lora need --reference");
    if (values->arithmetic && !choices_have("runtime|exact", span_of(values->arithmetic)))
        return fail_usage(err, "--arithmetic must be runtime or exact");
    if (values->output_type != 0 && values->output_type != 1)
        return fail_usage(err, "--ppl-output-type must be 0 or 1");
    if (values->stride)
        return fail_usage(err, "--ppl-stride is not supported: chunks do not overlap");
    return run_check_usage(&values->run, err);
}

static bool open_subjects(const struct session *session, const struct values *values, struct subject *subjects,
                          struct error *err)
{
    struct subject *candidates = subjects + (values->reference != NULL);
    for (int i = 0; i < values->models.count; i++) {
        struct model *model = &candidates[i].model;
        if (!session_open_model(session, model, values->models.words[i], READ_MODEL, err) ||
            (values->experts && !kt_overlay(model, values->experts, err)))
            return false;
        bool runtime = values->arithmetic ? strcmp(values->arithmetic, "runtime") == 0 : model_is_quantized(model);
        candidates[i].arithmetic = runtime ? ARITHMETIC_RUNTIME : ARITHMETIC_EXACT;
    }
    return !values->reference ||
           session_open_reference(session, &subjects[0].model, values->reference, values->reference_adapter, err);
}

static bool wave_done(const struct evaluation *evaluation, int64_t first, int64_t end, struct error *err)
{
    (void)err;
    print_running(evaluation->context, evaluation, first, end);
    return true;
}

static bool run(struct session *session, void *context, struct error *err)
{
    const struct values *values = context;
    if (!check_usage(session, values, err))
        return false;

    int first = values->reference != NULL, count = first + values->models.count;
    struct subject *subjects = alloc_zeroed((size_t)count, sizeof *subjects);
    struct corpus corpus = {0};
    struct corpus_options text = {values->text ? values->text : values->binary_text, !values->text, values->run.context,
                                  MAX(values->run.chunks, 0)};
    struct evaluation evaluation = {
        .subjects = subjects,
        .count = count,
        .has_reference = values->reference,
        .corpus = &corpus,
        .memory = values->run.memory,
        .isa = session->isa,
        .reporter = &session->reporter,
        .wave_done = session->json || values->models.count > 1 ? NULL : wave_done,
        .context = &(struct running_report){.session = session, .as_table = values->output_type},
    };
    bool ok = open_subjects(session, values, subjects, err) &&
              corpus_load(&corpus, &text, &subjects[first].model, err) && evaluate(&evaluation, err);
    for (int i = first; ok && i < count; i++)
        print_result(session, &evaluation, &subjects[i], values->gates);

    for (int i = 0; i < count; i++) {
        free(subjects[i].scores);
        model_close(&subjects[i].model);
    }
    free(subjects);
    corpus_free(&corpus);
    return ok;
}

int main(int argc, char **argv)
{
    struct values values = {.run = RUN_DEFAULTS, .gates = {INFINITY, INFINITY}};
    const struct command command = {
        "ingot-perplexity",
        "-m MODEL -f TEXT [options]\n\n"
        "Measures perplexity by llama-perplexity's method and, with --reference, KL divergence.",
        {{options, &values}, {run_options, &values.run}},
        run,
    };
    return command_main(&command, argc, argv);
}
