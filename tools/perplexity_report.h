/* What ingot-perplexity prints. */
#ifndef INGOT_TOOLS_PERPLEXITY_REPORT_H
#define INGOT_TOOLS_PERPLEXITY_REPORT_H

#include "tools/command.h"
#include "verify/evaluate.h"
#include "verify/statistics.h"

const char *arithmetic_name(enum arithmetic arithmetic);

/* The running perplexity after each chunk, as llama-perplexity prints it. */
struct running_report {
    const struct session *session;
    bool as_table;
    struct moments nll;
};

/* For the chunks of a wave that is done. It follows the last subject. */
void print_running(struct running_report *report, const struct evaluation *evaluation, int64_t first, int64_t end);

void print_final_estimate(struct estimate ppl);

/* The keys of a result that come from its scores, and the same as llama-perplexity prints them. */
json_t *summary_json(const struct summary *summary, bool has_reference);
void print_statistics_block(const struct summary *summary, bool has_reference);

#endif
