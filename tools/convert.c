/* ingot-convert: changes the container, splits, merges and edits metadata. */
#include "tools/resume.h"

#include "common/memory.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>

#define DEFAULT_SPLIT_TENSORS 128

struct values {
    struct write_values write;
    const char *outfile, *outtype, *base;
    bool fp8_as_q8, vocab_only, split, merge, print_models;
};

#define AT(field) offsetof(struct values, field)

/* clang-format off */
static const struct option options[] = {
    {"--outfile",                OPTION_TEXT, "PATH", AT(outfile),      "a file or a folder; {ftype} and {FTYPE} stand for the type"},
    {"--outtype",                OPTION_TEXT, "TYPE", AT(outtype),      "f32, f16, bf16, q8_0, tq1_0, tq2_0 or auto (default)"},
    {"--fp8-as-q8",              OPTION_FLAG, NULL,   AT(fp8_as_q8),    "store FP8 weights as Q8_0, not in 16 bits"},
    {"--base",                   OPTION_TEXT, "MODEL", AT(base),        "for an adapter: its base model, of which only the config is read"},
    {"--vocab-only",             OPTION_FLAG, NULL,   AT(vocab_only),   "write no tensors"},
    {"--split",                  OPTION_FLAG, NULL,   AT(split),        "split, by default into files of 128 tensors"},
    {"--merge",                  OPTION_FLAG, NULL,   AT(merge),        "write one file (the default)"},
    {"--print-supported-models", OPTION_FLAG, NULL,   AT(print_models), "list the checkpoint classes that convert"},
    {"--verbose|--use-temp-file|--no-lazy", OPTION_IGNORED},
    {"--mtp",                     OPTION_UNSUPPORTED, .help = "prediction layers go into the model's own file"},
    {"--fuse-gate-up-exps",       OPTION_UNSUPPORTED, .help = "the experts' gate and up are written apart, which every runtime loads"},
    {"--mmproj",                  OPTION_UNSUPPORTED, .help = "only text models convert"},
    {"--remote",                  OPTION_UNSUPPORTED, .help = "download the checkpoint first"},
    {"--mistral-format",          OPTION_UNSUPPORTED, .help = "use the checkpoint in the transformers format"},
    {"--bigendian",               OPTION_UNSUPPORTED, .help = "output is little-endian"},
    {0},
};
/* clang-format on */

static void print_models(const struct session *session)
{
    json_t *classes = json_object();
    for (const struct arch *const *arch = architectures; *arch; arch++)
        for (const struct checkpoint_class *model_class = (*arch)->classes; model_class->name; model_class++)
            if (session->json)
                json_object_set_new(classes, model_class->name, json_string((*arch)->name));
            else
                printf("%-30s %s\n", model_class->name, (*arch)->name);
    if (session->json)
        print_json(json_incref(classes));
    json_decref(classes);
}

/* `auto` for a checkpoint: the type of its first 16-bit matrix, or F16. */
static const char *automatic_type(const struct model *model)
{
    for (int i = 0; i < model->tensor_count; i++)
        if (tensor_is_matrix(&model->tensors[i]) && !view_root(model->tensors[i].views)->packed &&
            view_float_type(model->tensors[i].views) != TYPE_F32)
            return type_name(view_float_type(model->tensors[i].views));
    return "F16";
}

static char *output_path(const char *outfile, const struct model *model, const struct mix *mix)
{
    struct mix_name upper = mix_name(mix), lower = upper;
    for (char *c = lower.text; *c; c++)
        *c = (char)tolower((unsigned char)*c);
    if (path_is_folder(outfile) && path_is_folder(model->path)) {
        char *name = checkpoint_folder_name(model->path), *file = alloc_printf("%s-%s.gguf", name, upper.text);
        char *path = path_join(outfile, file);
        free(file);
        free(name);
        return path;
    }
    const char *const holes[][2] = {
        {"{ftype}", lower.text}, {"{outtype}", lower.text}, {"{FTYPE}", upper.text}, {"{OUTTYPE}", upper.text}};
    char *path = alloc_printf("%s", outfile);
    for (size_t i = 0; i < COUNT_OF(holes); i++) {
        struct text filled = {0};
        text_add_replacing(&filled, span_of(path), holes[i][0], holes[i][1]);
        free(path);
        path = filled.data;
    }
    return path;
}

static bool check_usage(const struct session *session, struct values *values, struct error *err)
{
    struct split_options *split = &values->write.split;
    bool limited = split->max_bytes || split->max_tensors;
    if (session->words.count < 1 || session->words.count > (values->outfile ? 1 : 2))
        return fail_usage(err, "expected one input and at most one output");
    if (values->merge && (values->split || limited || split->first_without_tensors))
        return fail_usage(err, "--merge cannot be combined with a split");
    if (values->split && !limited)
        split->max_tensors = DEFAULT_SPLIT_TENSORS;
    if (session->words.count == 2)
        values->outfile = session->words.words[1];
    if (!values->outfile && !path_is_folder(session->words.words[0]) && path_exists(session->words.words[0]))
        return fail_usage(err, "a GGUF input needs an output name");

    const char *accepted = "auto|f32|f16|bf16|q8_0|tq1_0|tq2_0";
    for (char type[CHOICE_MAX]; choices_next(&accepted, type);)
        if (strcasecmp(values->outtype, type) == 0)
            return true;
    return fail_usage(
        err, "--outtype %s is not supported: choose f32, f16, bf16, q8_0, tq1_0, tq2_0 or auto, or use ingot-quantize",
        values->outtype);
}

static bool open_adapter(const struct session *session, const struct values *values, struct model *model,
                         struct error *err)
{
    const char *folder = session->words.words[0];
    char *named = adapter_base_name(folder);
    struct model base = {0};
    bool ok =
        (values->base || path_exists(named) ||
         fail_usage(err, "%s: is an adapter for '%s'; pass --base with a folder that has that model's config.json",
                    folder, named)) &&
        session_open_model(session, &base, values->base ? values->base : named, READ_SIZES, err) &&
        adapter_open_as_model(model, folder, &base, err);
    model_close(&base);
    free(named);
    return ok;
}

static bool run(struct session *session, void *context, struct error *err)
{
    struct values *values = context;
    if (values->print_models) {
        print_models(session);
        return true;
    }
    if (!check_usage(session, values, err) || !resume_check_usage(&values->write, err))
        return false;

    struct model model = {0};
    struct recipe recipe = RECIPE_COPY;
    bool automatic = strcasecmp(values->outtype, "auto") == 0;
    enum read_depth depth = values->vocab_only ? READ_VOCABULARY : automatic ? READ_CONTAINER : READ_MODEL;
    const char *in = session->words.words[0];
    bool is_adapter = values->base || adapter_is_folder(in);
    bool ok = (is_adapter ? open_adapter(session, values, &model, err)
                          : session_open_model(session, &model, in, depth, err)) &&
              mix_parse(!automatic            ? values->outtype
                        : is_adapter          ? "F32"
                        : model.is_checkpoint ? automatic_type(&model)
                                              : "COPY",
                        &recipe.mix, err);
    if (ok) {
        recipe.pure = true;
        if (recipe.mix && (recipe.mix->base == TYPE_TQ1_0 || recipe.mix->base == TYPE_TQ2_0))
            recipe.embedding_type = recipe.output_type = TYPE_F16; /* a ternary model's are not ternary */
        recipe.packed = automatic ? PACKED_KEEP : PACKED_KEEP_FP4;
        recipe.fp8_as_q8 = values->fp8_as_q8;
        char *path = output_path(values->outfile ? values->outfile : model.path, &model, recipe.mix);
        ok = write_ggufs(session, &values->write, &model, &recipe, &(struct importance){0},
                         &(struct gguf_request){recipe.mix, path}, 1, err);
        free(path);
    }
    model_close(&model);
    return ok;
}

int main(int argc, char **argv)
{
    struct values values = {WRITE_DEFAULTS, .outtype = "auto"};
    const struct command command = {
        "ingot-convert",
        "[options] IN [OUT]\n\n"
        "Converts a checkpoint folder or a PEFT adapter to GGUF, or splits, merges or edits a GGUF.\n"
        "For a folder, OUT defaults to IN/NAME-TYPE.gguf.",
        {{options, &values}, {write_options, &values.write}, {resume_options, &values.write, .neutral = true}},
        run,
    };
    return command_main(&command, argc, argv);
}
