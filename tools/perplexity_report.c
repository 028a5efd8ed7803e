#include "tools/perplexity_report.h"

#include <math.h>
#include <stdio.h>

const char *arithmetic_name(enum arithmetic arithmetic)
{
    return arithmetic == ARITHMETIC_EXACT ? "exact" : "runtime";
}

void print_running(struct running_report *report, const struct evaluation *evaluation, int64_t first, int64_t end)
{
    const struct corpus *corpus = evaluation->corpus;
    const struct token_score *scores = evaluation->subjects[evaluation->count - 1].scores;
    int64_t per_chunk = corpus_scored(corpus).count;

    /* On a terminal the progress bar needs a line of its own. */
    bool shares_screen = session_make_room(report->session);
    for (int64_t chunk = first; chunk < end; chunk++) {
        for (int64_t i = chunk * per_chunk; i < (chunk + 1) * per_chunk; i++)
            moments_add(&report->nll, scores[i].nll);
        struct estimate nll = moments_mean(report->nll);
        if (report->as_table)
            printf("%8" PRId64 "  %.4f  %f  %f\n", chunk * corpus->length, exp(nll.value), nll.value, nll.error);
        else
            printf("[%" PRId64 "]%.4f,", chunk + 1, exp(nll.value));
    }
    if (!report->as_table && (shares_screen || end == corpus->chunks))
        printf("\n");
    fflush(stdout);
}

void print_final_estimate(struct estimate ppl)
{
    printf("Final estimate: PPL = %.4f +/- %.5f\n", ppl.value, ppl.error);
}

static json_t *result_json(const struct evaluation *evaluation, const struct subject *subject,
                           const struct summary *summary, bool passed)
{
    json_t *result = json_pack("{so ss sI sI sI sb}", "model", json_from_span(span_of(subject->model.path)),
                               "arithmetic", arithmetic_name(subject->arithmetic), "context",
                               (json_int_t)evaluation->corpus->length, "chunks", (json_int_t)evaluation->corpus->chunks,
                               "tokens_scored", (json_int_t)summary->tokens, "passed", passed);
    const struct {
        const char *key;
        double value;
    } numbers[] = {
        {"ppl", summary->ppl.value},
        {"ppl_error", summary->ppl.error},
        {"reference_ppl", summary->reference_ppl.value},
        {"reference_ppl_error", summary->reference_ppl.error},
        {"ppl_ratio", summary->ppl_ratio.value},
        {"ppl_ratio_error", summary->ppl_ratio.error},
        {"kld_mean", summary->kld.value},
        {"kld_error", summary->kld.error},
        {"kld_median", summary->kld_median},
        {"kld_p99", summary->kld_p99},
        {"kld_max", summary->kld_max},
        {"same_top", summary->same_top.value},
    };
    for (size_t i = 0; i < (evaluation->has_reference ? COUNT_OF(numbers) : 2); i++)
        json_object_set_new(result, numbers[i].key, json_from_double(numbers[i].value));
    if (evaluation->has_reference)
        json_object_set_new(result, "reference", json_from_span(span_of(evaluation->subjects[0].model.path)));
    return result;
}

static void print_summary(const struct evaluation *evaluation, const struct subject *subject,
                          const struct summary *summary)
{
    print_text(span_of(subject->model.path), 0);
    printf(": %" PRId64 " tokens scored in %" PRId64 " chunks of %" PRId64 ", %s arithmetic\n", summary->tokens,
           evaluation->corpus->chunks, evaluation->corpus->length, arithmetic_name(subject->arithmetic));
    print_final_estimate(summary->ppl);
    if (!evaluation->has_reference)
        return;
    printf("Mean PPL(base)        : %10.6f +/- %.6f\n", summary->reference_ppl.value, summary->reference_ppl.error);
    printf("Mean PPL(Q)/PPL(base) : %10.6f +/- %.6f\n", summary->ppl_ratio.value, summary->ppl_ratio.error);
    printf("Mean    KLD: %10.6f +/- %.6f\n", summary->kld.value, summary->kld.error);
    printf("Maximum KLD: %10.6f\n", summary->kld_max);
    printf("99.0%%   KLD: %10.6f\n", summary->kld_p99);
    printf("Median  KLD: %10.6f\n", summary->kld_median);
    printf("Same top p: %.3f +/- %.3f %%\n", 100 * summary->same_top.value, 100 * summary->same_top.error);
}

static bool check_gate(const struct session *session, const char *what, double value, const char *option, double limit)
{
    if (isinf(limit))
        return true;
    bool passed = value <= limit;
    if (!session->json)
        printf("Gate %s: %s %.6f, %s %g\n", passed ? "passed" : "MISSED", what, value, option, limit);
    else if (!passed)
        report_note(&session->reporter, "gate missed: %s %.6f, %s %g", what, value, option, limit);
    return passed;
}

void print_result(struct session *session, const struct evaluation *evaluation, const struct subject *subject,
                  struct gates gates)
{
    const struct corpus *corpus = evaluation->corpus;
    struct summary summary =
        summarize(subject->scores, evaluation->has_reference ? evaluation->subjects[0].scores : NULL,
                  corpus->chunks * corpus_scored(corpus).count);
    if (!session->json)
        print_summary(evaluation, subject, &summary);
    bool passed = check_gate(session, "mean KL divergence", summary.kld.value, "--max-kld", gates.max_kld);
    passed &= check_gate(session, "perplexity ratio", summary.ppl_ratio.value, "--max-ppl-ratio", gates.max_ppl_ratio);
    if (session->json)
        print_json(result_json(evaluation, subject, &summary, passed));
    session->gate_missed |= !passed;
}
