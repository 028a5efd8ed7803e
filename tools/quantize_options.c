#include "tools/quantize_options.h"

#include "tools/resume.h"
#include "verify/calibration_text.h"

#include <stdio.h>
#include <stdlib.h>

#define AT(field) offsetof(struct quantize_values, field)

/* clang-format off */
const struct option quantize_options[] = {
    {"--imatrix",              OPTION_TEXT, "FILE",       AT(imatrix),                 "an importance matrix, in GGUF or .dat form"},
    {"--include-weights",      OPTION_LIST, "TEXT",       AT(included),                "use it only for tensors with TEXT in their name"},
    {"--exclude-weights",      OPTION_LIST, "TEXT",       AT(excluded),                "do not use it for those"},
    {"--fold-scales",          OPTION_FLAG, NULL,         AT(write.fold_scales),       "scale columns by their inputs (AWQ); calibrates unless there is an --imatrix"},
    {"--output-tensor-type",   OPTION_TEXT, "TYPE",       AT(output_type),             "the type of the head"},
    {"--token-embedding-type", OPTION_TEXT, "TYPE",       AT(embedding_type),          "the type of the embedding"},
    {"--tensor-type",          OPTION_LIST, "REGEX=TYPE", AT(rules),                   "the type of matching tensors; the first match wins"},
    {"--tensor-type-file",     OPTION_LIST, "FILE",       AT(rule_files),              "more such rules, separated by white space"},
    {"--pure",                 OPTION_FLAG, NULL,         AT(recipe.pure),             "use the mix's base type for every matrix"},
    {"--leave-output-tensor",  OPTION_FLAG, NULL,         AT(recipe.leave_output),     "keep the type of output.weight"},
    {"--allow-requantize",     OPTION_FLAG, NULL,         AT(recipe.allowed.allow_requantize), "quantize a GGUF's tensors that already are"},
    {"--exact",                OPTION_FLAG, NULL,         AT(recipe.allowed.exact),    "refuse any new rounding"},
    {"--prune-layers",         OPTION_TEXT, "N,N",        AT(prune_layers),            "leave these layers out"},
    {"--keep-split",           OPTION_FLAG, NULL,         AT(write.split.like_source), "split as the input GGUF is split"},
    {"--runtime",              OPTION_TEXT, "NAME",       AT(runtime),                 "llama.cpp (default), or ktransformers: a GGUF that its LLAMAFILE method runs"},
    {"--threadpool-count",     OPTION_INT,  "N",          AT(folder.pools),            "KTransformers' thread pools (default 2)"},
    {"--group-size",           OPTION_INT,  "N",          AT(folder.group),            "columns that share a scale: 32, 64, 128 (default) or -1 for all"},
    {"--bits",                 OPTION_INT,  "4|8",        AT(folder.bits),             "the width of MARLIN's codes (default 4)"},
    {"--experts-only",         OPTION_FLAG, NULL,         AT(folder.experts_only),     "in a checkpoint, pack only the routed experts"},
    {"--tensor-parallel",      OPTION_INT,  "N",          AT(folder.tensor_parallel),  "check a checkpoint's shapes for N GPUs (default 1)"},
    {"--device",               OPTION_TEXT, "cpu|cuda",   AT(device),                  "where --calibrate and --verify run the model (default cpu)"},
    {0},
};
/* clang-format on */

static bool add_mix(const char *word, struct quantize_values *values, struct error *err)
{
    const struct mix *mix = NULL;
    if (!folder_type_find(word) && !mix_parse(word, &mix, err))
        return false;
    if (!mix)
        return fail_usage(err, "%s cannot be one of several types; make it in a run of its own", word);
    for (int i = 0; i < values->listed_count; i++)
        if (values->listed[i].mix == mix)
            return fail_usage(err, "%s is listed twice", mix_name(mix).text);
    values->listed[values->listed_count++].mix = mix;
    values->recipe.mix = mix;
    return true;
}

static bool parse_mixes(const char *list, struct quantize_values *values, struct error *err)
{
    char *copy = alloc_printf("%s", list), *rest = copy;
    bool ok = true;
    for (const char *word; ok && (word = strsep(&rest, ","));)
        ok = add_mix(word, values, err);
    free(copy);
    return ok;
}

static bool parse_type(const char *word, struct quantize_values *values, struct error *err)
{
    values->listed_count = 0;
    values->recipe.mix = NULL;
    if (strchr(word, ','))
        return parse_mixes(word, values, err);
    values->folder.type = folder_type_find(word);
    if (values->folder.type || mix_parse(word, &values->recipe.mix, err))
        return true;
    for (const struct folder_type *type = folder_types; type->format.name; type++)
        error_append(err, " %s", type->format.name);
    return false;
}

/* IN [OUT] TYPE [THREADS]. Of three words, the second is the type if it can be and a number follows. With a size
 * to meet, the type may be left out. */
static bool parse_words(const struct word_list *list, struct quantize_values *values, const char **out,
                        struct error *err)
{
    if (calibration_has_budget(&values->calibration) &&
        (list->count == 1 || (list->count == 2 && !parse_type(list->words[1], values, err)))) {
        *out = list->count == 2 ? list->words[1] : NULL;
        values->listed_count = 0;
        values->recipe.mix = NULL;
        return true;
    }
    if (list->count < 2 || list->count > 4)
        return fail_usage(err, "expected IN [OUT] TYPE [THREADS]");
    int threads = 0;
    bool has_out = list->count > 2 && !(list->count == 3 && parse_int(list->words[2], &(int){0}) &&
                                        parse_type(list->words[1], values, err));
    int type_at = has_out ? 2 : 1;
    *out = has_out ? list->words[1] : NULL;
    if (!parse_type(list->words[type_at], values, err))
        return false;
    if (list->count == type_at + 2 && !parse_int(list->words[type_at + 1], &threads))
        return fail_usage(err, "expected only a number of threads after the type");
    return session_set_threads(threads, err);
}

static bool build_recipe(struct quantize_values *values, struct error *err)
{
    struct recipe *recipe = &values->recipe;
    bool ok = (!values->output_type || recipe_parse_type(values->output_type, &recipe->output_type, err)) &&
              (!values->embedding_type || recipe_parse_type(values->embedding_type, &recipe->embedding_type, err));
    for (int i = 0; ok && i < values->rules.count; i++)
        ok = recipe_add_rule(recipe, values->rules.words[i], err);
    for (int i = 0; ok && i < values->rule_files.count; i++)
        ok = recipe_add_rule_file(recipe, values->rule_files.words[i], err);
    return ok;
}

/* Leaves 0 in the numbers that were not given. */
static bool check_folder_usage(struct quantize_values *values, struct error *err)
{
    struct folder_request *request = &values->folder;
    const struct folder_type *type = request->type;
    bool checkpoint = type && !type->experts_only;
    char group[16];
    snprintf(group, sizeof group, "%d", request->group);
    if (values->runtime && (type || !choices_have("llama.cpp|ktransformers", span_of(values->runtime))))
        return fail_usage(err, "--runtime is llama.cpp or ktransformers, and is only for GGUF");
    values->recipe.for_kt = values->runtime && strcmp(values->runtime, "ktransformers") == 0;
    if (request->pools != UNSET && (request->pools < 1 || checkpoint || (!type && !values->recipe.for_kt)))
        return fail_usage(
            err, "--threadpool-count must be at least 1, and is only for expert folders and --runtime ktransformers");
    if (request->group != UNSET && (!type || !type->groups))
        return fail_usage(err, "--group-size is only for GPTQ_INT4, RAWINT4, W4A16, W8A16 and MARLIN");
    if (request->group != UNSET && !choices_have(type->groups, span_of(group)))
        return fail_usage(err, "the --group-size of %s is one of %s", type->format.name, type->groups);
    if (request->bits != UNSET &&
        (!type || type->format.layout != LAYOUT_MARLIN || (request->bits != 4 && request->bits != 8)))
        return fail_usage(err, "--bits is 4 or 8, and is only for MARLIN");
    if (request->tensor_parallel != UNSET && (!checkpoint || request->tensor_parallel < 1))
        return fail_usage(err, "--tensor-parallel must be at least 1, and is only for W4A16, W8A16, FP8 and MARLIN");
    if (request->experts_only && !type)
        return fail_usage(err, "--experts-only is not for GGUF; use --tensor-type");
    if (type && values->prune_layers)
        return fail_usage(err, "--prune-layers is only for GGUF: a folder must match the original model's config");

    int *numbers[] = {&request->pools, &request->group, &request->bits, &request->tensor_parallel};
    for (size_t i = 0; i < COUNT_OF(numbers); i++)
        *numbers[i] = *numbers[i] == UNSET ? 0 : *numbers[i];
    return true;
}

static bool check_usage(const struct quantize_values *values, const char *in, struct error *err)
{
    const struct split_options *split = &values->write.split;
    if (values->included.count && values->excluded.count)
        return fail_usage(err, "--include-weights and --exclude-weights cannot be combined");
    if ((values->included.count || values->excluded.count) && !values->imatrix)
        return fail_usage(err, "--include-weights and --exclude-weights need --imatrix");
    if (values->listed_count && (values->write.fold_scales || calibration_has_budget(&values->calibration)))
        return fail_usage(err, "--fold-scales, --target-size and --target-bpw are for one type at a time");
    if (values->device &&
        (!choices_have("cpu|cuda", span_of(values->device)) || (!values->calibration.text && !values->verify.text)))
        return fail_usage(err, "--device is cpu or cuda, and is only for --calibrate and --verify");
    if (split->like_source &&
        (split->max_bytes || split->max_tensors || split->first_without_tensors || path_is_folder(in)))
        return fail_usage(err, "--keep-split needs a GGUF input and no other split option");
    return true;
}

static bool check_rounds(const struct quantize_values *values, const char *option, struct error *err)
{
    const struct folder_type *type = values->folder.type;
    const struct mix *mix = values->recipe.mix;
    if (values->recipe.allowed.exact || (type && !packed_is_integer(&type->format)) ||
        (!type && !calibration_has_budget(&values->calibration) && !values->recipe.rule_count &&
         (!mix || !type_is_quantized(mix->base))))
        return fail_usage(err, "%s needs an output that is rounded to integers: not COPY, floats, FP8 or --exact",
                          option);
    return true;
}

static bool check_calibration_usage(struct quantize_values *values, struct error *err)
{
    const struct folder_type *type = values->folder.type;
    if (values->write.fold_scales && !check_rounds(values, "--fold-scales", err))
        return false;
    if (!values->calibration.text)
        return true;
    if (values->imatrix)
        return fail_usage(err, "--imatrix is not for a calibrated run, which measures more than it holds");
    if (calibration_has_budget(&values->calibration) && (type || values->recipe.pure))
        return fail_usage(err, "--target-size and --target-bpw choose the types of a GGUF, and not with --pure");
    if (!check_rounds(values, "--calibrate", err))
        return false;
    for (int i = 0; i < values->listed_count; i++)
        if (!type_is_quantized(values->listed[i].mix->base))
            return fail_usage(err, "--calibrate does nothing for %s; make it in a run of its own",
                              mix_name(values->listed[i].mix).text);
    values->calibration.outputs = MAX(values->listed_count, 1);
    values->calibration.calibration.save_every = values->write.save_every;
    values->recipe.calibrated = true;
    values->write.calibration = &values->calibration;
    return true;
}

bool quantize_check_arguments(const struct word_list *words, struct quantize_values *values, const char **out,
                              struct error *err)
{
    if (values->write.fold_scales && !values->imatrix && !values->calibration.text)
        values->calibration.text = DEFAULT_TEXT_PATH;
    return calibration_check_usage(&values->calibration, err) && parse_words(words, values, out, err) &&
           check_usage(values, words->words[0], err) && check_folder_usage(values, err) && build_recipe(values, err) &&
           check_calibration_usage(values, err) && resume_check_usage(&values->write, err) &&
           verify_check_usage(&values->verify, err);
}
