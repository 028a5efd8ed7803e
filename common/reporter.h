/* How the library talks to whoever runs it. It never prints. */
#ifndef INGOT_COMMON_REPORTER_H
#define INGOT_COMMON_REPORTER_H

#include "common/base.h"

/* Either callback may be NULL. They are called from one thread at a time. */
struct reporter {
    void (*note)(void *context, const char *text); /* something the user should know; may quote a file's text */
    void (*progress)(void *context, int64_t done, int64_t total, const char *unit);
    void *context;
};

void report_note(const struct reporter *reporter, const char *format, ...) PRINTF(2, 3);
void report_progress(const struct reporter *reporter, int64_t done, int64_t total, const char *unit);

#endif
