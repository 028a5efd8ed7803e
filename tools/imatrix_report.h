/* What ingot-imatrix prints. */
#ifndef INGOT_TOOLS_IMATRIX_REPORT_H
#define INGOT_TOOLS_IMATRIX_REPORT_H

#include "formats/imatrix_sum.h"
#include "tools/perplexity_report.h"

struct imatrix_result {
    const struct imatrix_sum *sum;
    const char *path;    /* NULL if nothing was written */
    struct estimate ppl; /* 0 if nothing was scored */
    bool with_statistics;
};

bool print_imatrix(const struct session *session, const struct imatrix_result *result, struct error *err);

#endif
