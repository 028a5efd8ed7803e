/* Notes, errors and progress on stderr: a bar on a terminal, sparse lines otherwise. */
#ifndef INGOT_TOOLS_CONSOLE_H
#define INGOT_TOOLS_CONSOLE_H

#include "common/error.h"
#include "common/reporter.h"

struct console {
    const char *program;
    bool is_terminal, bar_shown;
    double started, last_shown;
};

struct console console_open(const char *program);
struct reporter console_reporter(struct console *console);
void console_clear_bar(struct console *console);
void console_error(struct console *console, const struct error *err);

#endif
