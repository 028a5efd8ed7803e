/* Results as one page, with no script and nothing to fetch. */
#include "tools/gate.h"

#include "tools/plot.h"

#include <stdlib.h>

static const char page_start[] =
    "<!DOCTYPE html>\n<html lang='en'><head><meta charset='utf-8'>"
    "<meta name='viewport' content='width=device-width, initial-scale=1'><title>Ingot quality report</title><style>\n"
    "body{font:15px/1.45 system-ui,sans-serif;color:#222;background:#fff;max-width:920px;margin:2em auto;padding:0 "
    "1em}\n"
    "h2{margin-top:1.8em}h2,p,li{overflow-wrap:anywhere}.wide{overflow-x:auto}\n"
    "table{border-collapse:collapse;width:100%;font-variant-numeric:tabular-nums}\n"
    "th,td{padding:.3em .6em;border-bottom:1px solid #ddd;text-align:right}\n"
    "th:first-child,td:first-child{text-align:left;overflow-wrap:anywhere;min-width:11em}\n"
    ".passed{color:#17702b}.missed{color:#b3261e;font-weight:600}.skipped{color:#666}\n"
    "svg{width:100%}svg text{font-size:12px;fill:#444}.grid{stroke:#e4e4e4}\n"
    "</style></head><body>\n<h1>Quality report</h1>\n";

static void add_name(struct text *page, const json_t *result, size_t number)
{
    text_add_format(page, "<span style='color:%s'>&#9679;</span>&nbsp;", plot_colour((int)number));
    text_add_markup(page, json_text(result, "model"));
}

static void add_outcome(struct text *page, const json_t *check)
{
    const char *outcome = !is_set(check, "passed") ? "missed" : is_set(check, "skipped") ? "skipped" : "passed";
    text_add_format(page, "<span class='%s'>%s</span>", outcome, outcome);
}

static void add_table(struct text *page, const json_t *results)
{
    const json_t *result, *first = json_array_get(results, 0);
    bool gated = json_array_size(json_object_get(first, "checks"));
    text_add_string(page, "<div class='wide'><table><tr><th>Model</th>");
    for (const struct report_column *column = report_columns; column->key; column++)
        if (json_object_get(first, column->key))
            text_add_format(page, "<th>%s</th>", column->heading);
    text_add_format(page, "%s</tr>\n", gated ? "<th>Gate</th>" : "");
    FOR_EACH (result, results) {
        text_add_string(page, "<tr><td>");
        add_name(page, result, result_at);
        for (const struct report_column *column = report_columns; column->key; column++)
            if (json_object_get(first, column->key))
                text_add_format(page, "</td><td>%.*f", column->decimals,
                                column->factor * number_of(result, column->key));
        if (gated) {
            text_add_string(page, "</td><td>");
            add_outcome(page, result);
        }
        text_add_string(page, "</td></tr>\n");
    }
    text_add_string(page, "</table></div>\n");
}

static void add_plot(struct text *page, const json_t *results, bool by_layer)
{
    const json_t *result, *layer;
    struct series *series = alloc_zeroed(json_array_size(results), sizeof *series);
    int points = 0;
    FOR_EACH (result, results) {
        struct series *each = &series[result_at];
        each->label = json_text(result, "model");
        if (!by_layer && json_member(result, "kld_mean"))
            APPEND(each->points, each->count,
                   (struct point){1e-6 * number_of(result, "bytes"), number_of(result, "kld_mean")});
        FOR_EACH (layer, by_layer ? json_object_get(result, "layers") : NULL)
            APPEND(each->points, each->count, (struct point){(double)layer_at, number_of(layer, "error")});
        points += each->count;
    }
    if (points)
        text_add_format(page, "<h2>%s</h2>\n", by_layer ? "Error by layer" : "Size against divergence");
    plot_series(page, series, (int)json_array_size(results), by_layer ? "Layer" : "Size, MB",
                by_layer ? "Relative error of the residual stream" : "Mean KL divergence", by_layer);
    FOR_EACH (result, results)
        free(series[result_at].points);
    free(series);
}

static void add_checks(struct text *page, const json_t *checks)
{
    const json_t *check, *finding;
    text_add_string(page, "<ul>");
    FOR_EACH (check, checks) {
        text_add_string(page, "<li>");
        add_outcome(page, check);
        text_add_format(page, ": %s ", json_text(check, "name"));
        text_add_markup(page, json_text(check, "detail"));
        text_add_string(page, "<ul>");
        FOR_EACH (finding, json_object_get(check, "findings")) {
            text_add_string(page, "<li>");
            text_add_markup(page, json_string_value(finding));
            text_add_string(page, "</li>");
        }
        text_add_string(page, "</ul></li>\n");
    }
    text_add_string(page, "</ul>\n");
}

static void add_worst(struct text *page, const json_t *list)
{
    const json_t *entry;
    if (!json_array_size(list))
        return;
    text_add_string(page, "<div class='wide'><table><tr><th>Weights furthest from the "
                          "reference's</th><th>Type</th><th>Relative error</th>"
                          "<th>Tokens routed</th></tr>\n");
    FOR_EACH (entry, list) {
        text_add_format(page, "<tr><td>%s", json_text(entry, "tensor"));
        if (json_member(entry, "expert"))
            text_add_format(page, ", expert %.0f", number_of(entry, "expert"));
        text_add_format(page, "</td><td>%s</td><td>%.4g</td><td>", json_text(entry, "type"), number_of(entry, "error"));
        if (json_member(entry, "routed_tokens"))
            text_add_format(page, "%.0f", number_of(entry, "routed_tokens"));
        text_add_string(page, "</td></tr>\n");
    }
    text_add_string(page, "</table></div>\n");
}

static void add_candidate(struct text *page, const json_t *result, size_t number)
{
    const json_t *suspect = json_object_get(result, "suspect");
    if (!suspect && !json_array_size(json_object_get(result, "checks")))
        return;
    text_add_string(page, "<h2>");
    add_name(page, result, number);
    text_add_string(page, "</h2>\n");
    add_checks(page, json_object_get(result, "checks"));
    if (suspect)
        text_add_format(page, "<p>On the first %.0f tokens, the largest error arises in the %s of layer %.0f.</p>\n",
                        number_of(result, "traced_tokens"), json_text(suspect, "part"), number_of(suspect, "layer"));
    plot_experts(page, json_object_get(result, "expert_errors"), json_object_get(result, "layers"));
    add_worst(page, json_object_get(result, "worst_weights"));
}

struct text html_report(const json_t *results)
{
    const json_t *result, *first = json_array_get(results, 0);
    struct text page = {0};
    text_add_format(&page, "%s<p>Measured by Ingot " INGOT_VERSION, page_start);
    if (json_object_get(first, "chunks"))
        text_add_format(&page, " on %.0f chunks of %.0f tokens", number_of(first, "chunks"),
                        number_of(first, "context"));
    text_add_string(&page, json_object_get(first, "reference") ? ", against " : "");
    text_add_markup(&page, json_text(first, "reference"));
    text_add_string(&page, ".</p>\n");
    add_table(&page, results);
    add_plot(&page, results, false);
    add_plot(&page, results, true);
    FOR_EACH (result, results)
        add_candidate(&page, result, result_at);
    text_add_string(&page, "</body></html>\n");
    return page;
}
