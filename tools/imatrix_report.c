#include "tools/imatrix_report.h"

#include "verify/importance_statistics.h"

#include <math.h>
#include <stdio.h>

#define MAX_LISTED_EXPERTS 16

/* The matrices of a layer's experts all have the same counts, so the first speaks for them. */
static bool add_coverage(const struct imatrix_sum *sum, json_t *report, struct error *err)
{
    struct imatrix_values values = {0};
    json_t *layers = json_array();
    json_int_t experts = 0, reached = 0;
    bool ok = true;
    for (int i = 0, layer = -1; ok && i < sum->count; i++) {
        const struct imatrix_total *total = &sum->totals[i];
        if (total->groups == 1 || total->layer == layer)
            continue;
        layer = total->layer;
        ok = imatrix_sum_read(sum, total, &values, err);
        json_t *counts = json_array();
        for (int64_t expert = 0; ok && expert < total->groups; expert++) {
            json_array_append_new(counts, json_integer((json_int_t)fmin(ceil(values.counts[expert]), 0x1p53)));
            experts++;
            reached += values.counts[expert] > 0;
        }
        json_array_append_new(layers, json_pack("{si so}", "layer", layer, "tokens", counts));
    }
    json_object_update_new(
        report, json_pack("{sI sI so}", "experts", experts, "experts_reached", reached, "expert_counts", layers));
    buffer_free(&values.memory);
    return ok;
}

static void print_layer_coverage(const json_t *layer)
{
    const json_t *counts = json_object_get(layer, "tokens");
    json_int_t fewest = INT64_MAX, most = 0;
    size_t experts = json_array_size(counts), missed = 0;
    for (size_t expert = 0; expert < experts; expert++) {
        json_int_t count = json_integer_value(json_array_get(counts, expert));
        fewest = MIN(fewest, count);
        most = MAX(most, count);
        missed += count == 0;
    }
    printf("%5lld %4zu/%-4zu %9lld %9lld", json_integer_value(json_object_get(layer, "layer")), experts - missed,
           experts, fewest, most);
    for (size_t expert = 0, listed = 0; expert < experts && listed < MAX_LISTED_EXPERTS; expert++)
        if (json_integer_value(json_array_get(counts, expert)) == 0)
            printf("%s%zu", listed++ ? " " : "  ", expert);
    printf("%s\n", missed > MAX_LISTED_EXPERTS ? " ..." : "");
}

static void print_coverage(const json_t *report)
{
    const json_t *layers = json_object_get(report, "expert_counts");
    json_int_t experts = json_integer_value(json_object_get(report, "experts")),
               reached = json_integer_value(json_object_get(report, "experts_reached"));
    if (!experts)
        return;
    printf("Tokens for each expert:\nLayer   Reached    Fewest      Most  Never reached\n");
    for (size_t i = 0; i < json_array_size(layers); i++)
        print_layer_coverage(json_array_get(layers, i));
    printf("Coverage: %lld of %lld experts%s\n", reached, experts,
           reached < experts ? "; more text, or more varied text, may reach the others" : "");
}

static json_t *statistics_json(const char *name, const struct importance_statistics *found)
{
    return json_pack("{so sI sf sf sf sf sf sf sf sf sf}", "name", json_from_span(span_of(name)), "channels",
                     (json_int_t)found->channels, "sum", found->total, "min", found->least, "max", found->most, "mean",
                     found->mean, "deviation", found->deviation, "active", found->active, "entropy", found->entropy,
                     "outliers", found->outliers, "similarity", found->similarity);
}

static void print_statistics(const char *name, const struct importance_statistics *found, bool with_heading)
{
    if (with_heading)
        printf("%-36s %8s %10s %10s %10s %10s %10s %7s %8s %7s %7s\n", "Mean squares", "N", "Sum", "Min", "Max", "Mean",
               "Deviation", "Active", "Entropy", "ZD", "CosSim");
    print_text(span_of(name), 36);
    printf(" %8" PRId64 " %10.4g %10.4g %10.4g %10.4g %10.4g %6.2f%% %8.4f %6.2f%% %7.4f\n", found->channels,
           found->total, found->least, found->most, found->mean, found->deviation, 100 * found->active, found->entropy,
           100 * found->outliers, found->similarity);
}

static bool report_statistics(const struct session *session, const struct imatrix_sum *sum, json_t *report,
                              struct error *err)
{
    json_t *list = json_array();
    json_object_set_new(report, "statistics", list);
    for (int i = 0; i < sum->count; i++) {
        struct importance_statistics found;
        if (!importance_measure(sum, &sum->totals[i], &found, err))
            return false;
        if (session->json)
            json_array_append_new(list, statistics_json(sum->totals[i].name, &found));
        else
            print_statistics(sum->totals[i].name, &found, i == 0);
    }
    return true;
}

static void print_summary(const struct imatrix_result *result, const json_t *report)
{
    if (result->ppl.value != 0)
        print_final_estimate(result->ppl);
    print_coverage(report);
    if (result->path) {
        print_text(span_of(result->path), 0);
        printf(": ");
    }
    printf("%d entries from %" PRId64 " chunks of %d\n", result->sum->count, result->sum->chunks,
           result->sum->chunk_size);
}

bool print_imatrix(const struct session *session, const struct imatrix_result *result, struct error *err)
{
    const struct imatrix_sum *sum = result->sum;
    json_t *report =
        json_pack("{so si sI si}", "file", result->path ? json_from_span(span_of(result->path)) : json_null(),
                  "entries", sum->count, "chunks", (json_int_t)sum->chunks, "context", sum->chunk_size);
    if (result->ppl.value != 0)
        json_object_update_new(report, json_pack("{so so}", "ppl", json_from_double(result->ppl.value), "ppl_error",
                                                 json_from_double(result->ppl.error)));
    bool ok =
        add_coverage(sum, report, err) && (!result->with_statistics || report_statistics(session, sum, report, err));
    if (ok && session->json)
        print_json(json_incref(report));
    else if (ok)
        print_summary(result, report);
    json_decref(report);
    return ok;
}
