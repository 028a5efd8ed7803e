/* The passkey check. With a reference, a model need find only the keys that the reference finds. */
#include "tools/gate.h"

#include "verify/audit.h"
#include "verify/passkey.h"

#include <stdlib.h>

static void judge(const struct passkey *passkey, const struct token_score *scores, const struct token_score *reference,
                  json_t *result)
{
    json_t *depths = json_array(), *findings = json_array();
    int found = 0, wanted = 0;
    for (int depth = 0; depth < PASSKEY_DEPTHS; depth++) {
        struct passkey_result own = passkey_result(passkey, scores, depth);
        bool expected = !reference || passkey_result(passkey, reference, depth).found;
        double place = depth / (PASSKEY_DEPTHS - 1.0);
        found += own.found;
        wanted += expected;
        json_array_append_new(depths, json_pack("{sf sb sf so}", "depth", place, "found", own.found, "probability",
                                                own.probability, "reference_found",
                                                reference ? json_boolean(expected) : json_null()));
        if (expected && !own.found)
            audit_add(findings, "the key at %.0f%% of the text is lost; its probability is %.3g", 100 * place,
                      own.probability);
    }
    char *beside = reference ? alloc_printf("; the reference finds %d", wanted) : alloc_printf("%s", "");
    json_t *check = gate_add_check(result, "passkey", !json_array_size(findings),
                                   "found at %d of %d depths in %" PRId64 " tokens%s", found, PASSKEY_DEPTHS,
                                   passkey->corpus.length, beside);
    json_object_set_new(check, "findings", findings);
    json_object_set_new(check, "skipped", json_boolean(!wanted));
    json_object_set_new(result, "passkey", depths);
    free(beside);
}

bool gate_passkey(const struct scoring *scoring, const struct gate_values *values, json_t *results, struct error *err)
{
    struct subject *reference = scoring_live_reference(scoring);
    struct passkey passkey = {0};
    struct evaluation evaluation = {
        .subjects = reference ? reference : scoring->candidates,
        .count = scoring->values->models.count + (reference != NULL),
        .corpus = &passkey.corpus,
        .memory = scoring->values->memory,
        .isa = scoring->session->isa,
        .reporter = &scoring->session->reporter,
        .device = scoring->session->device,
        .extend = values->extend,
    };
    bool ok = passkey_build(&passkey, &scoring->candidates->model, values->passkey, err) && evaluate(&evaluation, err);
    for (size_t i = 0; ok && i < json_array_size(results); i++)
        judge(&passkey, scoring->candidates[i].scores, reference ? reference->scores : NULL,
              json_array_get(results, i));
    for (int i = 0; i < evaluation.count; i++) {
        free(evaluation.subjects[i].scores);
        evaluation.subjects[i].scores = NULL;
    }
    corpus_free(&passkey.corpus);
    return ok;
}
