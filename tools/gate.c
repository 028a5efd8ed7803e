#include "tools/gate.h"

#include <stdio.h>
#include <stdlib.h>

/* Past this, a model's predictions have little to do with the reference's. */
#define BROKEN_KLD 1.0
#define MIN_PASSKEY 128

#define AT(field) offsetof(struct gate_values, field)

/* clang-format off */
const struct option gate_options[] = {
    {"--gate",            OPTION_FLAG, NULL,   AT(gate),                     "exit 3 if an audit fails, or the mean KL divergence is above --max-kld (default 1)"},
    {"--max-kld",         OPTION_REAL, "X",    AT(limits[LIMIT_KLD]),        "exit 3 if the mean KL divergence is above X"},
    {"--max-kld-p99",     OPTION_REAL, "X",    AT(limits[LIMIT_KLD_P99]),    "likewise for its 99th percentile"},
    {"--max-ppl-ratio",   OPTION_REAL, "X",    AT(limits[LIMIT_PPL_RATIO]),  "exit 3 if perplexity is above X times the reference's"},
    {"--min-same-top",    OPTION_REAL, "X",    AT(limits[LIMIT_SAME_TOP]),   "exit 3 if the top tokens agree at less than X (0 to 1) of the positions"},
    {"--no-audit",        OPTION_FLAG, NULL,   AT(no_audit),                 "let a gate pass settings, tokenizers and weights that differ from the reference's"},
    {"--passkey",         OPTION_INT,  "N",    AT(passkey),                  "exit 3 if a key hidden in a text of N tokens is not recalled"},
    {"-gan|--grp-attn-n", OPTION_INT,  "N",    AT(extend.group),             "for --passkey: self-extend, with N positions to a group"},
    {"-gaw|--grp-attn-w", OPTION_INT,  "N",    AT(extend.width),             "and blocks of N tokens (default 512)"},
    {"--junit",           OPTION_TEXT, "FILE", AT(reports[REPORT_JUNIT]),    "write the checks as JUnit XML"},
    {"--markdown",        OPTION_TEXT, "FILE", AT(reports[REPORT_MARKDOWN]), "write a table for a model card"},
    {"--html",            OPTION_TEXT, "FILE", AT(reports[REPORT_HTML]),     "write a self-contained report with plots"},
    {0},
};

static const struct {
    const char *name, *key, *option;
} limited[LIMIT_COUNT] = {
    {"mean KL divergence",                "kld_mean",  "--max-kld"},
    {"99th percentile of KL divergence",  "kld_p99",   "--max-kld-p99"},
    {"perplexity ratio",                  "ppl_ratio", "--max-ppl-ratio"},
    {"top-token agreement",               "same_top",  "--min-same-top"},
};
/* clang-format on */

bool gate_has_limits(const struct gate_values *values)
{
    bool any = values->gate;
    for (int i = 0; i < LIMIT_COUNT; i++)
        any |= values->limits[i] >= 0;
    return any;
}

bool gate_check_usage(const struct gate_values *values, struct error *err)
{
    struct self_extend extend = values->extend;
    if (values->limits[LIMIT_SAME_TOP] > 1)
        return fail_usage(err, "--min-same-top is a share, from 0 to 1");
    if (values->passkey && (values->passkey < MIN_PASSKEY || values->passkey > MAX_CONTEXT))
        return fail_usage(err, "--passkey must be from %d to %d", MIN_PASSKEY, MAX_CONTEXT);
    if (extend.group < 1 || extend.width < 1 || extend.width % extend.group || (extend.group > 1 && !values->passkey))
        return fail_usage(err, "--grp-attn-n needs --passkey, and must divide --grp-attn-w");
    for (int i = 0; i < REPORT_COUNT; i++)
        for (int j = 0; j < i; j++)
            if (values->reports[i] && values->reports[j] && strcmp(values->reports[i], values->reports[j]) == 0)
                return fail_usage(err, "%s is named for two reports", values->reports[i]);
    return values->pools >= 0 || fail_usage(err, "--threadpool-count must be at least 1");
}

json_t *gate_add_check(json_t *result, const char *name, bool passed, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    char *detail = alloc_vprintf(format, args);
    va_end(args);
    json_t *check = json_pack("{ss sb so s[]}", "name", name, "passed", passed, "detail",
                              json_from_span(span_of(detail)), "findings");
    json_array_append_new(json_object_get(result, "checks"), check);
    json_object_set_new(result, "passed", json_boolean(passed && is_set(result, "passed")));
    free(detail);
    return check;
}

/* A figure that is not finite is null, and passes nothing. */
static void check_limits(const struct gate_values *values, json_t *result)
{
    for (int i = 0; i < LIMIT_COUNT; i++) {
        double value = number_of(result, limited[i].key), limit = values->limits[i];
        if (i == LIMIT_KLD && values->gate && limit < 0)
            limit = BROKEN_KLD;
        bool passed = json_member(result, limited[i].key) && (i == LIMIT_SAME_TOP ? value >= limit : value <= limit);
        if (limit >= 0)
            gate_add_check(result, limited[i].name, passed, "%.6f, %s %g", value, limited[i].option, limit);
    }
}

static json_t *describe(const struct scoring *scoring, const struct subject *subject)
{
    const struct model *model = &subject->model;
    int64_t bytes = 0, weights = 0;
    for (int i = 0; i < model->tensor_count; i++) {
        bytes += tensor_stored_bytes(&model->tensors[i]);
        weights += shape_size(&model->tensors[i].shape);
    }
    json_t *result = json_pack("{so ss sI sf sb s[]}", "model", json_from_span(span_of(model->path)), "arithmetic",
                               arithmetic_name(subject->arithmetic), "bytes", (json_int_t)bytes, "bits_per_weight",
                               8 * (double)bytes / (double)weights, "passed", true, "checks");
    if (scoring->reference)
        json_object_set_new(result, "reference", json_from_span(span_of(scoring->reference->model.path)));
    return result;
}

static bool judge(const struct scoring *scoring, const struct gate_values *values, struct subject *subject,
                  json_t *result, struct error *err)
{
    const struct session *session = scoring->session;
    const struct corpus *corpus = &scoring->corpus;
    struct summary summary;
    if (corpus->chunks) {
        summary = scoring_summary(scoring, subject);
        json_object_update_new(
            result, json_pack("{sI sI}", "context", (json_int_t)corpus->length, "chunks", (json_int_t)corpus->chunks));
        json_object_update_new(result, summary_json(&summary, scoring->reference));
        check_limits(values, result);
    }
    bool audits = (gate_has_limits(values) || values->passkey) && !values->no_audit;
    if (!gate_examine(scoring, values, audits, subject, result, err))
        return false;

    session_make_room(session);
    if (!session->json) {
        print_text(span_of(subject->model.path), 0);
        if (corpus->chunks)
            printf(": %" PRId64 " tokens scored in %" PRId64 " chunks of %" PRId64, summary.tokens, corpus->chunks,
                   corpus->length);
        printf(", %s arithmetic\n", arithmetic_name(subject->arithmetic));
        if (corpus->chunks)
            print_statistics_block(&summary, scoring->reference);
    }
    print_checks(session, result);
    if (session->json)
        print_json(json_incref(result));
    return true;
}

bool gate_run(struct scoring *scoring, const struct gate_values *values, bool *missed, struct error *err)
{
    static struct text (*const make_report[REPORT_COUNT])(const json_t *) = {junit_report, markdown_report,
                                                                             html_report};
    bool ok = scoring_open(scoring, err);
    if (ok && scoring->values->share.number)
        return scoring_run(scoring, err);

    json_t *results = json_array();
    for (int i = 0; ok && i < REPORT_COUNT; i++)
        ok = scoring_check_output(scoring, values->reports[i], err);
    for (int i = 0; ok && i < scoring->values->models.count; i++)
        json_array_append_new(results, describe(scoring, &scoring->candidates[i]));
    ok = ok && (!values->passkey || gate_passkey(scoring, values, results, err)) && scoring_run(scoring, err);
    for (size_t i = 0; ok && i < json_array_size(results); i++) {
        ok = judge(scoring, values, &scoring->candidates[i], json_array_get(results, i), err);
        *missed |= !is_set(json_array_get(results, i), "passed");
    }
    for (int i = 0; ok && i < REPORT_COUNT; i++)
        ok = !values->reports[i] ||
             output_save(values->reports[i], make_report[i](results), scoring->values->force, &scoring->inputs, err);
    json_decref(results);
    return ok;
}
