/* What ingot-inspect --against prints. */
#ifndef INGOT_TOOLS_COMPARE_REPORT_H
#define INGOT_TOOLS_COMPARE_REPORT_H

#include "tools/command.h"
#include "verify/compare.h"

void print_comparison(const struct session *session, const struct comparison *comparison);

#endif
