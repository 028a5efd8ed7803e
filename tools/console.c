#include "tools/console.h"

#include "common/text.h"

#include <omp.h>
#include <stdio.h>
#include <unistd.h>

struct console console_open(const char *program)
{
    return (struct console){.program = program, .is_terminal = isatty(STDERR_FILENO)};
}

void console_clear_bar(struct console *console)
{
    if (console->bar_shown)
        fputs("\r\033[K", stderr);
    console->bar_shown = false;
}

/* Messages quote names from files. Only a line break that starts an indented line is let through. */
static void print_message(struct console *console, const char *kind, const char *message)
{
    struct text safe = {0}, lines = {0};
    text_add_printable(&safe, span_of(message));
    text_add_replacing(&lines, text_span(&safe), "\\n  ", "\n  ");
    console_clear_bar(console);
    fprintf(stderr, "%s: %s: %s\n", console->program, kind, lines.data);
    text_free(&lines);
    text_free(&safe);
}

static void note(void *context, const char *text)
{
    print_message(context, "note", text);
}

static void progress(void *context, int64_t done, int64_t total, const char *unit)
{
    enum { BAR_WIDTH = 24 };
    struct console *console = context;
    double now = omp_get_wtime();
    if (done == 0)
        console->started = console->last_shown = now;
    if (done == total)
        console_clear_bar(console);
    if (done == total || now - console->last_shown < (console->is_terminal ? 0.2 : 15))
        return;
    console->last_shown = now;

    double share = (double)done / (double)total, rate = (double)done / (now - console->started);
    int left = (int)((double)(total - done) / rate);
    if (console->is_terminal)
        fprintf(stderr, "\r\033[K[%-*.*s] ", BAR_WIDTH, (int)(share * BAR_WIDTH), "########################");
    double shown = rate < 1e6 ? rate : rate / 1e6;
    int decimals = shown < 0.1 ? 4 : shown < 10 ? 2 : 0;
    fprintf(stderr, "%3.0f%%  %.*f%s %s/s  %d:%02d left%s", 100 * share, decimals, shown, rate < 1e6 ? "" : " M", unit,
            left / 60, left % 60, console->is_terminal ? "" : "\n");
    console->bar_shown = console->is_terminal;
}

struct reporter console_reporter(struct console *console)
{
    return (struct reporter){note, progress, console};
}

void console_error(struct console *console, const struct error *err)
{
    print_message(console, "error", err->text);
    if (err->usage)
        fprintf(stderr, "Try '%s --help'.\n", console->program);
}
