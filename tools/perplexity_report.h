/* What ingot-perplexity prints. */
#ifndef INGOT_TOOLS_PERPLEXITY_REPORT_H
#define INGOT_TOOLS_PERPLEXITY_REPORT_H

#include "tools/command.h"
#include "verify/evaluate.h"
#include "verify/statistics.h"

/* Infinity means no limit. */
struct gates {
    double max_kld, max_ppl_ratio;
};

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

/* Prints one candidate's result, and tells the session if it misses a gate. */
void print_result(struct session *session, const struct evaluation *evaluation, const struct subject *subject,
                  struct gates gates);

#endif
