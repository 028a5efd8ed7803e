#include "common/reporter.h"

#include <stdarg.h>
#include <stdio.h>

void report_note(const struct reporter *reporter, const char *format, ...)
{
    char text[1024];
    va_list args;
    va_start(args, format);
    vsnprintf(text, sizeof text, format, args);
    va_end(args);
    if (reporter->note)
        reporter->note(reporter->context, text);
}

void report_progress(const struct reporter *reporter, int64_t done, int64_t total, const char *unit)
{
    if (reporter->progress)
        reporter->progress(reporter->context, done, total, unit);
}
