#include "common/error.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

PRINTF(2, 0) static void append(struct error *err, const char *format, va_list args)
{
    size_t used = strlen(err->text);
    size_t room = sizeof err->text - used;
    if ((size_t)vsnprintf(err->text + used, room, format, args) >= room)
        memcpy(err->text + sizeof err->text - sizeof "...", "...", sizeof "...");
}

void error_set(struct error *err, bool usage, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    err->usage = usage;
    err->transient = false;
    err->text[0] = '\0';
    append(err, format, args);
    va_end(args);
}

void error_append(struct error *err, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    append(err, format, args);
    va_end(args);
}

void error_prefix(struct error *err, const char *format, ...)
{
    struct error cause = *err;
    va_list args;
    va_start(args, format);
    err->text[0] = '\0';
    append(err, format, args);
    va_end(args);
    error_append(err, ": %s", cause.text);
}

void first_error_report(struct first_error *first, int64_t task, const struct error *err)
{
#pragma omp critical(first_error)
    if (task < first->task) {
        *first->err = *err;
        first->task = task;
    }
}
