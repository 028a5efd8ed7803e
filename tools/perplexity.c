/* ingot-perplexity: perplexity, divergence from a reference, and the quality gate. */
#include "tools/gate.h"
#include "tools/run_options.h"

#define NOT_SET INT32_MIN

struct values {
    struct scoring_values scoring;
    const char *text, *binary_text;
    int output_type, stride, join;
    struct run_values run;
    struct gate_values gate;
};

#define AT(field) offsetof(struct values, field)

/* clang-format off */
static const struct option options[] = {
    {"-m|--model",         OPTION_LIST,  "MODEL",  AT(scoring.models),            "a GGUF or a checkpoint folder; repeat it to score several"},
    {"-f|--file",          OPTION_TEXT,  "TEXT",   AT(text),                      "the text to score; it may be compressed with gzip"},
    {"-bf|--binary-file",  OPTION_TEXT,  "TEXT",   AT(binary_text),               "the same, keeping a final newline"},
    {"--reference",        OPTION_TEXT,  "MODEL",  AT(scoring.reference),         "also measure KL divergence from this model, or stored reference"},
    {"--reference-lora",   OPTION_TEXT,  "PATH",   AT(scoring.reference_adapter), "merge an adapter into the reference; --lora merges only into -m"},
    {"--save-reference",   OPTION_TEXT,  "FILE",   AT(scoring.save_reference),    "store the reference, or else the model, for later runs on this text"},
    {"--kl-divergence-base|--save-all-logits", OPTION_TEXT, "FILE", AT(scoring.logits), "likewise, as llama-perplexity's logits file"},
    {"--kl-divergence",    OPTION_FLAG,  NULL,     AT(scoring.reads_logits),      "read that file as the reference, in place of writing it"},
    {"--experts",          OPTION_TEXT,  "DIR",    AT(scoring.experts),           "take the routed experts from a KTransformers folder"},
    {"--threadpool-count", OPTION_INT,   "N",      AT(gate.pools),                "exit 3 if AMX experts are not cut for a server with N pools"},
    {"--arithmetic",       OPTION_TEXT,  "MODE",   AT(scoring.arithmetic),        "runtime (default if quantized) or exact"},
    {"--shard",            OPTION_SHARE, "I/N",    AT(scoring.share),             "score only share I of N of the chunks, into the file of --scores"},
    {"--join",             OPTION_INT,   "N",      AT(join),                      "in place of --shard: take the scores from the N shares' files"},
    {"--scores",           OPTION_TEXT,  "PREFIX", AT(scoring.shard_scores),      "the shares' files are PREFIX-I-of-N"},
    {"--force",            OPTION_FLAG,  NULL,     AT(scoring.force),             "replace reports and references that exist"},
    {"--ppl-output-type",  OPTION_INT,   "0|1",    AT(output_type),               "1 prints the running value as a table"},
    {"--ppl-stride",       OPTION_INT,   "0",      AT(stride),                    "only 0 is supported"},
    {"--hellaswag|--winogrande|--multiple-choice", OPTION_UNSUPPORTED, .help = "only perplexity is measured"},
    {0},
};
/* clang-format on */

static bool check_references(const struct values *values, struct error *err)
{
    const struct scoring_values *scoring = &values->scoring;
    bool has_text = values->text || values->binary_text,
         saves = scoring->save_reference || (scoring->logits && !scoring->reads_logits);
    if (scoring->reads_logits && (!scoring->logits || scoring->reference || saves))
        return fail_usage(err, "--kl-divergence needs --kl-divergence-base, and takes the place of --reference");
    if (!scoring->models.count || (values->text && values->binary_text) ||
        !(has_text || scoring->reads_logits || (values->gate.passkey && !saves && !gate_has_limits(&values->gate))))
        return fail_usage(err, "expected -m MODEL and one -f TEXT");
    if (!scoring->reference &&
        (scoring->reference_adapter || (gate_has_limits(&values->gate) && !scoring->reads_logits)))
        return fail_usage(err, "--gate, its limits and --reference-lora need --reference");
    if (saves && !scoring->reference && scoring->models.count > 1)
        return fail_usage(err, "a reference is saved from --reference, or from the only -m");
    if (saves && scoring->share.count)
        return fail_usage(err, "a reference cannot be saved by shards");
    if (scoring->share.count ? !scoring->shard_scores || !(has_text || scoring->reads_logits)
                             : scoring->shard_scores != NULL)
        return fail_usage(err, "--shard and --join need a text and --scores, and that needs one of them");
    return true;
}

static bool check_usage(const struct session *session, struct values *values, struct error *err)
{
    struct scoring_values *scoring = &values->scoring;
    if (session->words.count)
        return fail_usage(err, "unexpected argument '%s'", session->words.words[0]);
    if (scoring->arithmetic && !choices_have("runtime|exact", span_of(scoring->arithmetic)))
        return fail_usage(err, "--arithmetic must be runtime or exact");
    if (values->output_type != 0 && values->output_type != 1)
        return fail_usage(err, "--ppl-output-type must be 0 or 1");
    if (values->stride)
        return fail_usage(err, "--ppl-stride is not supported: chunks do not overlap");
    if (values->join != NOT_SET && !share_of_join(values->join, &scoring->share, err))
        return false;

    bool has_context = values->run.context != NOT_SET;
    scoring->text = (struct corpus_options){values->text ? values->text : values->binary_text, !values->text,
                                            has_context ? values->run.context : 0, MAX(values->run.chunks, 0)};
    scoring->memory = values->run.memory;
    values->run.context = has_context ? values->run.context : RUN_DEFAULTS.context;
    return check_references(values, err) && run_check_usage(&values->run, err) && gate_check_usage(&values->gate, err);
}

static bool run(struct session *session, void *context, struct error *err)
{
    struct values *values = context;
    struct running_report running = {.session = session, .as_table = values->output_type};
    struct scoring_values *wanted = &values->scoring;
    struct scoring scoring = {session, wanted};
    wanted->running = session->json || wanted->models.count > 1 || wanted->share.count ? NULL : &running;
    bool ok = check_usage(session, values, err) && session_open_device(session, values->run.device, err) &&
              gate_run(&scoring, &values->gate, &session->gate_missed, err);
    wanted->running = NULL;
    scoring_close(&scoring);
    return ok;
}

int main(int argc, char **argv)
{
    struct values values = {.join = NOT_SET, .run = RUN_DEFAULTS, .gate = GATE_DEFAULTS};
    values.run.context = NOT_SET;
    const struct command command = {
        "ingot-perplexity",
        "-m MODEL -f TEXT [options]\n\n"
        "Measures perplexity by llama-perplexity's method and, with --reference, KL divergence.",
        {{options, &values}, {gate_options, &values.gate}, {run_options, &values.run}},
        run,
    };
    return command_main(&command, argc, argv);
}
