/* Adds the audits to a result, and where its error lies. */
#include "tools/gate.h"

#include "verify/audit.h"
#include "verify/locate.h"

#include <stdlib.h>

#define MOST_FINDINGS 12

static void add_audit(json_t *result, const char *name, json_t *findings)
{
    size_t count = json_array_size(findings);
    json_t *check = count
                        ? gate_add_check(result, name, false, "audit, with %zu finding%s", count, count == 1 ? "" : "s")
                        : gate_add_check(result, name, true, "audit");
    while (json_array_size(findings) > MOST_FINDINGS)
        json_array_remove(findings, json_array_size(findings) - 1);
    json_object_set_new(check, "findings", findings);
}

static void skip_audit(json_t *result, const char *name, const char *why)
{
    json_object_set_new(gate_add_check(result, name, true, "audit: %s", why), "skipped", json_true());
}

static bool check_settings(const struct scoring *scoring, const struct model *model, json_t *result, struct error *err)
{
    const struct subject *reference = scoring->reference;
    if (scoring->values->reads_logits) {
        skip_audit(result, "settings", "a logits file has none");
        return true;
    }
    json_t *expected = reference->states ? reference_settings(reference, err) : audit_list_settings(&reference->model);
    if (!expected)
        return false;
    json_t *findings = json_array();
    audit_settings(model, expected, findings);
    add_audit(result, "settings", findings);
    json_decref(expected);
    return true;
}

/* The reference was opened without regard to its pre-tokenizer, which need not be a known one. */
static bool check_tokens(const struct scoring *scoring, const struct model *model, json_t *result, struct error *err)
{
    struct model vocabulary = {0};
    struct read_options options = {READ_VOCABULARY, scoring->session->tokenizer_pre, &(struct reporter){0}};
    struct error cause;
    json_t *findings = json_array();
    bool ran = model_open(&vocabulary, scoring->reference->model.path, &options, &cause) &&
               audit_tokens(model, &vocabulary, text_span(&scoring->text), findings, &cause);
    if (ran)
        add_audit(result, "tokenizer", json_incref(findings));
    else
        skip_audit(result, "tokenizer", cause.text);
    json_decref(findings);
    model_close(&vocabulary);
    return ran || !cause.transient || fail_device(err, "%s", cause.text);
}

/* Tensors that do not match, and weights that are not finite, are findings too. */
static bool compare(const struct scoring *scoring, const struct model *model, struct comparison *comparison,
                    json_t *findings, struct error *err)
{
    const struct session *session = scoring->session;
    audit_align(&scoring->reference->model, model);
    if (compare_weights(comparison, model, &scoring->reference->model, session->isa, &session->reporter, err)) {
        audit_weights(comparison, findings);
        return true;
    }
    comparison_free(comparison);
    audit_add(findings, "%s", err->text);
    return !err->transient;
}

static bool examine_live(const struct scoring *scoring, const struct gate_values *values, bool audits,
                         const struct subject *subject, json_t *result, struct error *err)
{
    const struct session *session = scoring->session;
    bool shown = values->reports[REPORT_HTML];
    if (!audits && !shown && is_set(result, "passed"))
        return true;
    struct comparison comparison = {0};
    struct trace trace = {0};
    json_t *findings = json_array();
    bool ok = (!audits || check_tokens(scoring, &subject->model, result, err)) &&
              compare(scoring, &subject->model, &comparison, findings, err);
    if (ok && audits)
        add_audit(result, "weights", json_incref(findings));
    if (ok && (shown || !is_set(result, "passed"))) {
        ok = !scoring->corpus.chunks || trace_layers(&trace, subject, scoring->reference, &scoring->corpus,
                                                     session->device, session->isa, &session->reporter, err);
        json_object_update_new(result, locate_error(&subject->model, &trace, &comparison));
    }
    json_decref(findings);
    free(trace.layers);
    comparison_free(&comparison);
    return ok;
}

bool gate_examine(const struct scoring *scoring, const struct gate_values *values, bool audits, struct subject *subject,
                  json_t *result, struct error *err)
{
    if (values->pools) {
        json_t *findings = json_array();
        audit_pools(&subject->model, values->pools, findings);
        add_audit(result, "thread pool", findings);
    }
    if (!scoring->reference)
        return true;
    if (audits && !check_settings(scoring, &subject->model, result, err))
        return false;
    if (scoring_live_reference(scoring))
        return examine_live(scoring, values, audits, subject, result, err);
    if (audits)
        skip_audit(result, "weights", "a stored reference has none");
    return true;
}
