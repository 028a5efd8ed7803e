#include "tools/run_options.h"

#include "verify/corpus.h"

#define AT(field) offsetof(struct run_values, field)

/* clang-format off */
const struct option run_options[] = {
    {"-c|--ctx-size",       OPTION_INT,  "N",     AT(context),     "tokens in a chunk (default 512)"},
    {"--chunks",            OPTION_INT,  "N",     AT(chunks),      "run only N chunks (default -1: all)"},
    {"--memory",            OPTION_SIZE, "SIZE",  AT(memory),      "memory for activations (default 320M, or half of a GPU's)"},
    {"-dev|--device",       OPTION_TEXT, "NAME",  AT(device),      "cpu (default), or cuda for a GPU"},
    {"-ctk|--cache-type-k", OPTION_TEXT, "TYPE",  AT(key_cache),   "f32 or f16; keys are always kept as F32"},
    {"-ctv|--cache-type-v", OPTION_TEXT, "TYPE",  AT(value_cache), "likewise for values"},
    {"-b|--batch-size|-ub|--ubatch-size|-tb|--threads-batch|-s|--seed|--numa",     OPTION_IGNORED, "X"},
    {"-ngl|--gpu-layers|--n-gpu-layers|-ot|--override-tensor|-ncmoe|--n-cpu-moe",  OPTION_IGNORED, "X"},
    {"-sm|--split-mode|-ts|--tensor-split|-mg|--main-gpu",                         OPTION_IGNORED, "X"},
    {"-cmoe|--cpu-moe|--mmap|--no-mmap|--mlock|--no-warmup|--no-escape|--no-repack", OPTION_IGNORED},
    {"-fa|--flash-attn|-fit|--fit", OPTION_IGNORED_SWITCH},
    {"-e|--escape", OPTION_UNSUPPORTED, .help = "the text is read as it is"},
    {0},
};
/* clang-format on */

bool run_check_context(int context, const char *name, struct error *err)
{
    return (context >= MIN_CONTEXT && context <= MAX_CONTEXT) ||
           fail_usage(err, "%s must be from %d to %d", name, MIN_CONTEXT, MAX_CONTEXT);
}

bool run_check_usage(const struct run_values *values, struct error *err)
{
    if (!run_check_context(values->context, "-c", err))
        return false;
    if (values->chunks == 0 || values->chunks < -1)
        return fail_usage(err, "--chunks must be at least 1, or -1 for all");
    if (!choices_have("f32|f16", span_of(values->key_cache)) || !choices_have("f32|f16", span_of(values->value_cache)))
        return fail_usage(err, "a quantized cache is not supported: -ctk and -ctv must be f32 or f16");
    return true;
}
