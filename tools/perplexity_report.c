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

static void add_estimate(json_t *result, const char *key, const char *error_key, struct estimate estimate)
{
    json_object_set_new(result, key, json_from_double(estimate.value));
    json_object_set_new(result, error_key, json_from_double(estimate.error));
}

static void add_quantiles(json_t *result, const char *prefix, const double *values)
{
    for (int i = 0; i < QUANTILE_COUNT; i++) {
        char key[32];
        snprintf(key, sizeof key, "%s_%s", prefix, quantiles[i].key);
        json_object_set_new(result, key, json_from_double(values[i]));
    }
}

json_t *summary_json(const struct summary *summary, bool has_reference)
{
    json_t *result = json_pack("{sI}", "tokens_scored", (json_int_t)summary->tokens);
    add_estimate(result, "ppl", "ppl_error", summary->ppl);
    if (!has_reference)
        return result;
    add_estimate(result, "reference_ppl", "reference_ppl_error", summary->reference_ppl);
    add_estimate(result, "ppl_ratio", "ppl_ratio_error", summary->ppl_ratio);
    add_estimate(result, "ppl_difference", "ppl_difference_error", summary->ppl_difference);
    json_object_set_new(result, "correlation", json_from_double(summary->correlation));
    add_estimate(result, "kld_mean", "kld_error", summary->kld);
    add_quantiles(result, "kld", summary->kld_at);
    add_estimate(result, "delta_p_mean", "delta_p_error", summary->delta_p);
    add_quantiles(result, "delta_p", summary->delta_p_at);
    add_estimate(result, "delta_p_rms", "delta_p_rms_error", summary->delta_p_rms);
    add_estimate(result, "same_top", "same_top_error", summary->same_top);
    return result;
}

static void print_estimate(const char *label, int width, struct estimate estimate)
{
    printf("%-*s: %10.6f ± %10.6f\n", width, label, estimate.value, estimate.error);
}

static void print_percent(const char *label, struct estimate estimate)
{
    printf("%s: %6.3f ± %5.3f %%\n", label, 100 * estimate.value, 100 * estimate.error);
}

void print_statistics_block(const struct summary *summary, bool has_reference)
{
    enum { WIDTH = 30 };
    print_final_estimate(summary->ppl);
    if (!has_reference)
        return;
    printf("\n====== Perplexity statistics ======\n");
    print_estimate("Mean PPL(Q)", WIDTH, summary->ppl);
    print_estimate("Mean PPL(base)", WIDTH, summary->reference_ppl);
    printf("Cor(ln(PPL(Q)), ln(PPL(base))): %6.2f%%\n", 100 * summary->correlation);
    print_estimate("Mean ln(PPL(Q)/PPL(base))", WIDTH, summary->log_ppl_ratio);
    print_estimate("Mean PPL(Q)/PPL(base)", WIDTH, summary->ppl_ratio);
    print_estimate("Mean PPL(Q)-PPL(base)", WIDTH, summary->ppl_difference);

    printf("\n====== KL divergence statistics ======\n");
    print_estimate("Mean    KLD", 0, summary->kld);
    for (int i = 0; i < QUANTILE_COUNT; i++)
        if (fabs(quantiles[i].fraction - 0.5) != 0.25)
            printf("%-7s KLD: %10.6f\n", quantiles[i].label, summary->kld_at[i]);

    printf("\n====== Token probability statistics ======\n");
    print_percent("Mean    Δp", summary->delta_p);
    for (int i = 0; i < QUANTILE_COUNT; i++)
        printf("%-7s Δp: %6.3f%%\n", quantiles[i].label, 100 * summary->delta_p_at[i]);
    print_percent("RMS Δp    ", summary->delta_p_rms);
    print_percent("Same top p", summary->same_top);
    printf("\n");
}
