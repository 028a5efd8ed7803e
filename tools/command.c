#include "tools/command.h"

#include "tools/console.h"
#include "tools/manual.h"

#include <errno.h>
#include <omp.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>

#define MAX_THREADS 4096

struct common_values {
    int threads;
    bool json, help, version;
    const char *isa, *tokenizer_pre, *describe;
    struct word_list adapters;
};

#define AT(field) offsetof(struct common_values, field)

/* clang-format off */
static const struct option common_options[] = {
    {"--tokenizer-pre", OPTION_TEXT, "NAME", AT(tokenizer_pre), "name a checkpoint's pre-tokenizer when it is not recognised"},
    {"--lora",          OPTION_LIST, "PATH", AT(adapters),      "merge a LoRA adapter: a PEFT folder or a GGUF"},
    {"-t|--threads",    OPTION_INT,  "N",    AT(threads),       "threads to use (default: every CPU)"},
    {"--isa",           OPTION_TEXT, "NAME", AT(isa),           "force " ISA_NAMES},
    {"--json",          OPTION_FLAG, NULL,   AT(json),          "print the result as JSON"},
    {"-h|--help",       OPTION_FLAG, NULL,   AT(help),          "print this text"},
    {"--describe",      OPTION_TEXT, "man|bash", AT(describe),  "print the man page, or the completion for bash"},
    {"--version",       OPTION_FLAG, NULL,   AT(version),       "print the version"},
    {0},
};
/* clang-format on */

bool session_set_threads(int threads, struct error *err)
{
    if (threads > MAX_THREADS)
        return fail_usage(err, "%d threads are past the limit of %d", threads, MAX_THREADS);
    if (threads > 0)
        omp_set_num_threads(threads);
    return true;
}

/* llama.cpp's command lines name devices too, and they run on the CPU. */
bool session_open_device(struct session *session, const char *name, struct error *err)
{
    if (!name || choices_have("cpu|none", span_of(name)))
        return true;
    if (strcmp(name, "cuda") != 0) {
        report_note(&session->reporter, "--device %s is ignored; only --device cuda runs on a GPU", name);
        return true;
    }
    if (!device_open(&session->device, err))
        return fail_in(err, "--device cuda");
    report_note(&session->reporter, "running on %s, with %.1f GB free", device_name(session->device),
                1e-9 * (double)device_memory(session->device));
    return true;
}

bool session_open_model(const struct session *session, struct model *model, const char *path, enum read_depth depth,
                        struct error *err)
{
    if (session->adapter && depth >= READ_VOCABULARY)
        return fail_usage(err, "--lora needs the weights of a model to merge into");
    struct read_options options = {session->adapter ? READ_MODEL : depth, session->tokenizer_pre, &session->reporter,
                                   session->adapter};
    return model_open(model, path, &options, err);
}

bool session_open_reference(const struct session *session, struct model *model, const char *path, const char *adapter,
                            struct error *err)
{
    return model_open(model, path, &(struct read_options){READ_MODEL, "default", &session->reporter, adapter}, err);
}

bool session_make_room(const struct session *session)
{
    struct console *console = session->reporter.context;
    console_clear_bar(console);
    return console->is_terminal;
}

void print_json(json_t *value)
{
    json_dumpf(value, stdout, JSON_ENCODE_ANY | JSON_ENSURE_ASCII | JSON_REAL_PRECISION(12));
    putchar('\n');
    json_decref(value);
}

void print_text(struct span text, int width)
{
    struct text safe = {0};
    text_add_printable(&safe, text);
    printf("%-*s", width, safe.data);
    text_free(&safe);
}

static void prepare_process(void)
{
    /* Every shard stays open, and a file-size limit should be an error that we can clean up after. */
    struct rlimit files;
    if (getrlimit(RLIMIT_NOFILE, &files) == 0)
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){files.rlim_max, files.rlim_max});
    signal(SIGXFSZ, SIG_IGN);
}

static bool run(const struct command *command, const struct option_table *tables, const struct common_values *common,
                struct session *session, struct error *err)
{
    session->json = common->json;
    session->tokenizer_pre = common->tokenizer_pre;
    session->adapter = common->adapters.count ? common->adapters.words[0] : NULL;
    if (common->adapters.count > 1)
        return fail_usage(err, "--lora takes one adapter");
    if (common->isa && !isa_parse(common->isa, &session->isa, err))
        return false;
    if (common->help) {
        manual_print_help(command, tables);
        return true;
    }
    if (common->describe)
        return manual_print(command, tables, common->describe, err);
    if (common->version) {
        printf("%s %s (%s)\n", command->name, INGOT_VERSION, isa_name(session->isa));
        return true;
    }
    prepare_process();
    return session_set_threads(common->threads, err) && command->run(session, command->tables[0].values, err);
}

int command_main(const struct command *command, int argc, char **argv)
{
    struct common_values common = {0};
    struct option_table tables[COUNT_OF(command->tables) + 2] = {0};
    size_t count = 0;
    for (; count < COUNT_OF(command->tables) && command->tables[count].options; count++)
        tables[count] = command->tables[count];
    tables[count] = (struct option_table){common_options, &common, .neutral = true};

    struct console console = console_open(command->name);
    struct session session = {.isa = isa_best(), .reporter = console_reporter(&console)};
    struct error err;
    bool ok = options_parse(argc, argv, tables, &session.words, &session.options_digest, &err) &&
              run(command, tables, &common, &session, &err) &&
              ((fflush(stdout) == 0 && !ferror(stdout)) || fail(&err, "cannot write the result: %s", strerror(errno)));
    if (!ok)
        console_error(&console, &err);
    device_close(session.device);
    options_free(tables);
    free(session.words.words);
    return !ok ? (err.usage ? EXIT_USAGE : EXIT_FAILED) : session.gate_missed ? EXIT_GATE_MISSED : EXIT_OK;
}
