#include "tools/manual.h"

#include <stdio.h>

static void print_option(const struct option *option)
{
    enum { HELP_COLUMN = 32 };
    struct text usage = {0};
    text_add_replacing(&usage, span_of(option->names), "|", ", ");
    int width = printf("  %s%s%s", usage.data, option->value ? " " : "", option->value ? option->value : "");
    printf("%s%*s%s\n", width < HELP_COLUMN ? "" : "\n", width < HELP_COLUMN ? HELP_COLUMN - width : HELP_COLUMN, "",
           option->help);
    text_free(&usage);
}

static void print_names(const struct option_table *tables, const char *heading, bool unsupported)
{
    enum { WIDTH = 100 };
    int column = 0;
    for (; tables->options; tables++)
        for (const struct option *option = tables->options; option->names; option++) {
            bool listed = option->kind >= OPTION_IGNORED && (option->kind == OPTION_UNSUPPORTED) == unsupported;
            const char *names = listed ? option->names : NULL;
            for (char name[CHOICE_MAX]; choices_next(&names, name);) {
                if (column == 0)
                    printf("\n%s:", heading);
                if (column == 0 || column + (int)strlen(name) > WIDTH)
                    column = printf("\n ");
                column += printf(" %s", name);
            }
        }
    if (column)
        printf("\n");
}

static void each_working(const struct option_table *tables, void (*print)(const struct option *option))
{
    for (; tables->options; tables++)
        for (const struct option *option = tables->options; option->names; option++)
            if (option->kind < OPTION_IGNORED)
                print(option);
}

void manual_print_help(const struct command *command, const struct option_table *tables)
{
    printf("Usage: %s %s\n\nOptions:\n", command->name, command->usage);
    each_working(tables, print_option);
    print_names(tables, "Accepted without effect", false);
    print_names(tables, "Not supported", true);
}

/* A line may not start with a dot or a quote, and a plain hyphen would not be ASCII's. */
static void print_roff(const char *text, size_t size, const char *for_bar)
{
    printf("\\&");
    for (size_t i = 0; i < size; i++)
        if (text[i] == '|')
            printf("%s", for_bar);
        else
            printf("%s%c", strchr("-\\", text[i]) ? "\\" : "", text[i]);
}

static void print_roff_option(const struct option *option)
{
    printf(".TP\n\\fB");
    print_roff(option->names, strlen(option->names), "\\fR, \\fB");
    printf("\\fR \\fI");
    print_roff(option->value, option->value ? strlen(option->value) : 0, "|");
    printf("\\fR\n");
    print_roff(option->help, strlen(option->help), "|");
    printf("\n");
}

/* The usage is the arguments, an empty line, and a description whose first line stands by itself. */
static void print_man_page(const struct command *command, const struct option_table *tables)
{
    const char *description = strstr(command->usage, "\n\n") + 2;
    printf(".TH %s 1 \"\" \"Ingot " INGOT_VERSION "\"\n.nh\n.ad l\n.SH NAME\n%s \\- ", command->name, command->name);
    print_roff(description, strcspn(description, ".\n"), "|");
    printf("\n.SH SYNOPSIS\n.B %s\n", command->name);
    print_roff(command->usage, strcspn(command->usage, "\n"), "|");
    printf("\n.SH DESCRIPTION\n");
    for (const char *line = description, *end; *line; line = end + (*end != '\0')) {
        end = strchrnul(line, '\n');
        print_roff(line, (size_t)(end - line), "|");
        printf("\n.br\n");
    }
    printf(".SH OPTIONS\n");
    each_working(tables, print_roff_option);
    printf(
        ".PP\n\\fB\\-\\-help\\fR also lists the options of llama.cpp's tools that are ignored or refused.\n"
        ".SH EXIT STATUS\n0 on success, 1 on failure, 2 for a wrong command line, and 3 if a quality gate is missed.\n"
        ".SH SEE ALSO\nThe manual is in \\fIshare/doc/ingot\\fR under the prefix of the installation.\n");
}

static void print_words(const struct option *option)
{
    const char *names = option->names;
    for (char name[CHOICE_MAX]; choices_next(&names, name);)
        printf(" %s", name);
}

/* Any word that is not an option is a file's name. */
static void print_bash_completion(const struct command *command, const struct option_table *tables)
{
    printf("_%s() {\n    [[ $2 != -* ]] || mapfile -t COMPREPLY < <(compgen -W '", command->name);
    each_working(tables, print_words);
    printf("' -- \"$2\")\n}\ncomplete -o default -F _%s %s\n", command->name, command->name);
}

bool manual_print(const struct command *command, const struct option_table *tables, const char *format,
                  struct error *err)
{
    if (!choices_have("man|bash", span_of(format)))
        return fail_usage(err, "--describe must be man or bash");
    (strcmp(format, "man") == 0 ? print_man_page : print_bash_completion)(command, tables);
    return true;
}
