/* Results as JUnit XML and as a Markdown table. */
#include "tools/gate.h"

#include <ctype.h>

const struct report_column report_columns[] = {
    {"Size, MB", "bytes", 1e-6, 1},
    {"Bits per weight", "bits_per_weight", 1, 2},
    {"Perplexity", "ppl", 1, 4},
    {"Over the reference's", "ppl_ratio", 1, 4},
    {"Mean KLD", "kld_mean", 1, 5},
    {"99% KLD", "kld_p99", 1, 4},
    {"Same top token, %", "same_top", 100, 2},
    {0},
};

/* XML forbids the two non-characters that end the first plane, even as references. */
void text_add_markup(struct text *text, const char *source)
{
    struct text printable = {0};
    text_add_printable(&printable, span_of(source));
    for (const char *at = text_span(&printable).data; *at; at++)
        if (strchr("&<>\"'", *at)) {
            text_add_format(text, "&#%d;", *at);
        } else if (strncmp(at, "\xEF\xBF\xBE", 3) == 0 || strncmp(at, "\xEF\xBF\xBF", 3) == 0) {
            text_add_codepoint(text, 0xFFFD);
            at += 2;
        } else {
            text_add(text, at, 1);
        }
    text_free(&printable);
}

static void add_case(struct text *text, const char *model, const json_t *check)
{
    const json_t *finding;
    const char *outcome = !is_set(check, "passed") ? "failure" : is_set(check, "skipped") ? "skipped" : "system-out";
    text_add_string(text, "    <testcase classname=\"");
    text_add_markup(text, model);
    text_add_format(text, "\" name=\"%s\"><%s", json_text(check, "name"), outcome);
    if (strcmp(outcome, "system-out") != 0) {
        text_add_string(text, " message=\"");
        text_add_markup(text, json_text(check, "detail"));
        text_add_string(text, "\"");
    }
    text_add_string(text, ">");
    text_add_markup(text, json_text(check, "detail"));
    FOR_EACH (finding, json_object_get(check, "findings")) {
        text_add_string(text, "\n");
        text_add_markup(text, json_string_value(finding));
    }
    text_add_format(text, "</%s></testcase>\n", outcome);
}

struct text junit_report(const json_t *results)
{
    const json_t *result, *check;
    struct text text = {0};
    text_add_string(&text, "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites name=\"ingot\">\n");
    FOR_EACH (result, results) {
        const json_t *checks = json_object_get(result, "checks");
        int failures = 0, skipped = 0;
        FOR_EACH (check, checks) {
            failures += !is_set(check, "passed");
            skipped += is_set(check, "skipped");
        }
        text_add_string(&text, "  <testsuite name=\"");
        text_add_markup(&text, json_text(result, "model"));
        text_add_format(&text, "\" tests=\"%zu\" failures=\"%d\" skipped=\"%d\">\n", json_array_size(checks), failures,
                        skipped);
        FOR_EACH (check, checks)
            add_case(&text, json_text(result, "model"), check);
        text_add_string(&text, "  </testsuite>\n");
    }
    text_add_string(&text, "</testsuites>\n");
    return text;
}

/* Only the last part of the path, since the table is for publishing. */
static void add_markdown_name(struct text *text, const char *path)
{
    struct span name = span_of(path);
    struct text printable = {0};
    while (name.size > 1 && span_ends(name, "/"))
        name.size--;
    text_add_printable(&printable, name);
    for (const char *at = path_name(text_span(&printable).data); *at; at++) {
        text_add(text, "\\", ispunct((unsigned char)*at) && !strchr("-.", *at));
        text_add(text, at, 1);
    }
    text_free(&printable);
}

struct text markdown_report(const json_t *results)
{
    const json_t *result, *first = json_array_get(results, 0);
    bool gated = json_array_size(json_object_get(first, "checks"));
    struct text text = {0}, rule = {0};
    text_add_string(&text, "| Model |");
    text_add_string(&rule, "|---|");
    for (const struct report_column *column = report_columns; column->key; column++)
        if (json_object_get(first, column->key)) {
            text_add_format(&text, " %s |", column->heading);
            text_add_string(&rule, "--:|");
        }
    text_add_format(&text, "%s\n%s%s\n", gated ? " Gate |" : "", rule.data, gated ? "---|" : "");
    FOR_EACH (result, results) {
        text_add_string(&text, "| ");
        add_markdown_name(&text, json_text(result, "model"));
        for (const struct report_column *column = report_columns; column->key; column++)
            if (json_object_get(first, column->key))
                text_add_format(&text, " | %.*f", column->decimals, column->factor * number_of(result, column->key));
        text_add_format(&text, "%s |\n", !gated ? "" : is_set(result, "passed") ? " | passed" : " | **missed**");
    }
    if (json_object_get(first, "chunks")) {
        text_add_format(&text, "\nMeasured by Ingot on %.0f chunks of %.0f tokens", number_of(first, "chunks"),
                        number_of(first, "context"));
        text_add_string(&text, json_object_get(first, "reference") ? ", against " : "");
        add_markdown_name(&text, json_text(first, "reference"));
        text_add_string(&text, ".\n");
    }
    text_free(&rule);
    return text;
}
