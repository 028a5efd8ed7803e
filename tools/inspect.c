/* ingot-inspect: a model's metadata and tensors, or its distance from another. */
#include "tools/command.h"

#include "converters/kt/kt.h"
#include "tools/compare_report.h"
#include "tools/integrity.h"
#include "tools/model_report.h"

struct values {
    const char *key, *against, *experts, *list;
    bool validate, digests, sha256;
};

#define AT(field) offsetof(struct values, field)

/* clang-format off */
static const struct option options[] = {
    {"--key",      OPTION_TEXT, "KEY",   AT(key),      "print only this key's whole value, as JSON"},
    {"--against",  OPTION_TEXT, "MODEL", AT(against),  "print each tensor's error from this model"},
    {"--experts",  OPTION_TEXT, "DIR",   AT(experts),  "take the routed experts from a KTransformers folder"},
    {"--validate", OPTION_FLAG, NULL,    AT(validate), "read everything, and exit 1 if it would not load or a value is not finite"},
    {"--digests",  OPTION_FLAG, NULL,    AT(digests),  "print the XXH64 of each tensor's bytes"},
    {"--sha256",   OPTION_FLAG, NULL,    AT(sha256),   "print a SHA256SUMS list of its files"},
    {"--check",    OPTION_TEXT, "LIST",  AT(list),     "exit 1 unless it matches a list of either kind"},
    {0},
};
/* clang-format on */

static bool compare(const struct session *session, const struct model *model, const char *path, struct error *err)
{
    struct model reference = {0};
    struct comparison comparison = {0};
    bool ok = session_open_reference(session, &reference, path, NULL, err) &&
              compare_weights(&comparison, model, &reference, session->isa, &session->reporter, err);
    if (ok)
        print_comparison(session, &comparison);
    comparison_free(&comparison);
    model_close(&reference);
    return ok;
}

static bool run(struct session *session, void *context, struct error *err)
{
    const struct values *values = context;
    bool of_bytes = values->digests || values->sha256 || values->list;
    if (session->words.count != 1 ||
        !!values->key + !!values->against + values->validate + values->digests + values->sha256 + !!values->list > 1)
        return fail_usage(
            err,
            "expected one model, and at most one of --key, --against, --validate, --digests, --sha256 and --check");
    if (of_bytes && (values->experts || session->adapter))
        return fail_usage(err, "digests are of files as they are; name an expert folder or an adapter by itself");
    const char *path = session->words.words[0];
    if (values->validate)
        return run_validation(session, path, values->experts, err);
    if (of_bytes)
        return values->list ? check_digests(session, path, values->list, err)
                            : print_digests(session, path, values->sha256 ? DIGEST_OF_FILES : DIGEST_OF_TENSORS, err);
    struct model model = {0};
    enum read_depth depth = values->against || values->experts ? READ_MODEL : READ_CONTAINER;
    bool ok = session_open_model(session, &model, path, depth, err) &&
              (!values->experts || kt_overlay(&model, values->experts, err)) &&
              (values->against ? compare(session, &model, values->against, err)
                               : print_description(session, &model, values->key, err));
    model_close(&model);
    return ok;
}

int main(int argc, char **argv)
{
    struct values values = {0};
    const struct command command = {
        "ingot-inspect",
        "[options] MODEL\n\n"
        "Checks the structure of a GGUF or a checkpoint folder, and lists its metadata and tensors under GGUF's names.",
        {{options, &values}},
        run,
    };
    return command_main(&command, argc, argv);
}
