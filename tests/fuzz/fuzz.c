/* libFuzzer's entry to every parser. Each input is saved as the file that INGOT_FUZZ_FILE names, in the current folder,
 * and then read as INGOT_FUZZ_AS says. tests/acceptance/test_fuzz.py makes the folders and the seeds. */
#include "converters/kt/kt.h"
#include "engine/tokenizer/tokenizer.h"
#include "quant/recipe.h"
#include "tests/support/logits.h"
#include "verify/audit.h"
#include "verify/container.h"
#include "verify/digests.h"
#include "verify/logits_file.h"
#include "verify/reference.h"

#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

static const struct reporter silent;

struct trial {
    const char *path;
    struct span input;
    struct subject subject;
    struct error err;
};

static bool open_model(struct trial *trial, const char *path, enum read_depth depth, const char *adapter)
{
    return model_open(&trial->subject.model, path, &(struct read_options){depth, NULL, &silent, adapter}, &trial->err);
}

static bool tokenize(struct trial *trial)
{
    struct tokenizer tokenizer = {0};
    struct token_list tokens = {0};
    bool ok = tokenizer_open(&tokenizer, &trial->subject.model.meta, &trial->err) &&
              tokenizer_encode(&tokenizer, span_of("It's 12 \xC3\xA9t\xC3\xA9s\n\n <s>\xFF"), &tokens, &trial->err);
    free(tokens.ids);
    tokenizer_close(&tokenizer);
    return ok;
}

static bool run_model(struct trial *trial)
{
    json_decref(audit_list_settings(&trial->subject.model));
    float *logits = all_logits(&trial->subject.model, cpu_backend_open(isa_best()), ARITHMETIC_RUNTIME, LATENT_CHEAPER,
                               (int32_t[]){0, 0}, 2, &trial->err);
    free(logits);
    return logits != NULL;
}

static bool as_gguf(struct trial *trial)
{
    return open_model(trial, trial->path, READ_MODEL, NULL) && tokenize(trial) && run_model(trial);
}

static bool as_checkpoint(struct trial *trial)
{
    return open_model(trial, ".", READ_MODEL, NULL) && run_model(trial);
}

static bool as_config(struct trial *trial)
{
    return open_model(trial, ".", READ_SIZES, NULL);
}

static bool as_vocabulary(struct trial *trial)
{
    return open_model(trial, ".", READ_VOCABULARY, NULL) && tokenize(trial);
}

/* For files that do not say how a text is split. */
static bool as_named_vocabulary(struct trial *trial)
{
    struct read_options options = {READ_VOCABULARY, "gpt-2", &silent};
    return model_open(&trial->subject.model, ".", &options, &trial->err) && tokenize(trial);
}

static bool as_adapter(struct trial *trial)
{
    return open_model(trial, "../base.gguf", READ_MODEL, ".") && run_model(trial);
}

static bool as_experts(struct trial *trial)
{
    return open_model(trial, "../base.gguf", READ_MODEL, NULL) && kt_overlay(&trial->subject.model, ".", &trial->err) &&
           run_model(trial);
}

/* An importance matrix or a stored reference. */
static bool as_container(struct trial *trial)
{
    const char *what;
    return container_validate(trial->path, &(struct read_options){.reporter = &silent}, NULL, isa_best(), &what,
                              &trial->err);
}

static bool as_text(struct trial *trial)
{
    struct corpus corpus = {0};
    struct corpus_options options = {trial->path, .context = MIN_CONTEXT, .parse_special = true, .calibration = true};
    bool ok = open_model(trial, "../base.gguf", READ_VOCABULARY, NULL) &&
              corpus_load(&corpus, &options, &trial->subject.model, &trial->err);
    corpus_free(&corpus);
    return ok;
}

static bool as_logits(struct trial *trial)
{
    struct logits_file logits = {0};
    struct corpus corpus = {0};
    bool ok = open_model(trial, "../base.gguf", READ_MODEL, NULL) &&
              logits_file_open(&logits, trial->path, &trial->subject.model, &corpus, &trial->err);
    logits_file_close(&logits);
    corpus_free(&corpus);
    return ok;
}

static bool as_rules(struct trial *trial)
{
    struct recipe recipe = RECIPE_COPY;
    bool ok = recipe_add_rule_file(&recipe, trial->path, &trial->err);
    recipe_free(&recipe);
    return ok;
}

static bool as_digests(struct trial *trial)
{
    json_t *digests[DIGEST_KINDS] = {json_object(), json_object()};
    bool ok = digests_parse(trial->input, digests, &trial->err);
    json_decref(digests[0]);
    json_decref(digests[1]);
    return ok;
}

static const struct {
    const char *name;
    bool (*read)(struct trial *trial);
} readers[] = {
    {"gguf", as_gguf},           {"checkpoint", as_checkpoint},
    {"config", as_config},       {"vocabulary", as_vocabulary},
    {"adapter", as_adapter},     {"experts", as_experts},
    {"container", as_container}, {"text", as_text},
    {"logits", as_logits},       {"rules", as_rules},
    {"digests", as_digests},     {"named-vocabulary", as_named_vocabulary},
};

/* INGOT_FUZZ_SIZE pads the file with zeros, so that an input need only be a header. */
static void save(const struct trial *trial)
{
    const char *size = getenv("INGOT_FUZZ_SIZE");
    int fd = open(trial->path, O_WRONLY | O_CREAT | O_TRUNC, 0666);
    if (write(fd, trial->input.data, trial->input.size) < 0 || (size && ftruncate(fd, strtol(size, NULL, 10)) != 0))
        abort();
    close(fd);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* A refusal must have a message. With INGOT_FUZZ_SOUND there must be none, which shows that a seed gets through. */
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    const char *name = getenv("INGOT_FUZZ_AS");
    struct trial trial = {getenv("INGOT_FUZZ_FILE"), {(const char *)data, size}};
    size_t i = 0;
    while (name && i < COUNT_OF(readers) && strcmp(readers[i].name, name) != 0)
        i++;
    if (!name || !trial.path || i == COUNT_OF(readers))
        abort();
    save(&trial);
    if (!readers[i].read(&trial) && (!trial.err.text[0] || getenv("INGOT_FUZZ_SOUND"))) {
        fprintf(stderr, "refused: %s\n", trial.err.text);
        abort();
    }
    model_close(&trial.subject.model);
    return 0;
}
