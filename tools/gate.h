/* The quality gate of ingot-perplexity and ingot-quantize --verify. Each candidate's result is one JSON object, as
 * docs/gate.md describes it, and every report is made from those. */
#ifndef INGOT_TOOLS_GATE_H
#define INGOT_TOOLS_GATE_H

#include "tools/scoring_job.h"

enum { LIMIT_KLD, LIMIT_KLD_P99, LIMIT_PPL_RATIO, LIMIT_SAME_TOP, LIMIT_COUNT };
enum { REPORT_JUNIT, REPORT_MARKDOWN, REPORT_HTML, REPORT_COUNT };

struct gate_values {
    double limits[LIMIT_COUNT]; /* negative if not given */
    bool gate, no_audit;
    int pools, passkey; /* 0 if not given */
    struct self_extend extend;
    const char *reports[REPORT_COUNT];
};

#define GATE_DEFAULTS ((struct gate_values){.limits = {-1, -1, -1, -1}, .extend = {1, 512}})

extern const struct option gate_options[];

/* Whether a limit or --gate was given, which takes a reference. */
bool gate_has_limits(const struct gate_values *values);
bool gate_check_usage(const struct gate_values *values, struct error *err);

/* Opens and scores the models, judges them, prints the results, and writes the reports. */
bool gate_run(struct scoring *scoring, const struct gate_values *values, bool *missed, struct error *err);

/* The rest is for the gate's own files. */

#define FOR_EACH(item, array)                                                                                     \
    for (size_t item##_at = 0; item##_at < json_array_size(array) && ((item) = json_array_get(array, item##_at)); \
         item##_at++)

static inline double number_of(const json_t *object, const char *key)
{
    return json_number_value(json_object_get(object, key));
}

static inline bool is_set(const json_t *object, const char *key)
{
    return json_is_true(json_object_get(object, key));
}

/* Returns the check, which has no findings yet. */
json_t *gate_add_check(json_t *result, const char *name, bool passed, const char *format, ...) PRINTF(4, 5);

/* `results` has one for each candidate. */
bool gate_passkey(const struct scoring *scoring, const struct gate_values *values, json_t *results, struct error *err);

/* Runs the audits if `audits`, and then locates the error if a check has failed or an HTML report will show it. */
bool gate_examine(const struct scoring *scoring, const struct gate_values *values, bool audits, struct subject *subject,
                  json_t *result, struct error *err);

void print_checks(const struct session *session, const json_t *result);

struct text junit_report(const json_t *results);
struct text markdown_report(const json_t *results);
struct text html_report(const json_t *results);

/* Adds text from a model or a path so that XML and HTML show it as it is. */
void text_add_markup(struct text *text, const char *source);

/* The columns of the reports' tables, after the model's name. */
struct report_column {
    const char *heading, *key;
    double factor;
    int decimals;
};
extern const struct report_column report_columns[];

#endif
