/* A command's help, man page and shell completion, from its option tables. */
#ifndef INGOT_TOOLS_MANUAL_H
#define INGOT_TOOLS_MANUAL_H

#include "tools/command.h"

/* `tables` has the common options too, and ends with a zeroed one. */
void manual_print_help(const struct command *command, const struct option_table *tables);

/* `format` is "man" or "bash". */
bool manual_print(const struct command *command, const struct option_table *tables, const char *format,
                  struct error *err);

#endif
