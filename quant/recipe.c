#include "quant/recipe.h"

#include "common/memory.h"
#include "converters/kt/kt.h"

#include <ctype.h>
#include <stdlib.h>

#define MAX_RULE_FILE MIB

bool recipe_parse_type(const char *name, enum type *type, struct error *err)
{
    *type = type_from_name(name);
    if (*type != TYPE_NONE && type_is_encodable(*type))
        return true;
    error_set(err, true, "'%s' is not a tensor type that can be written; these are:", name);
    for (enum type each = 0; each < TYPE_COUNT; each++)
        if (type_is_encodable(each))
            error_append(err, " %s", type_name(each));
    return false;
}

bool recipe_add_rule(struct recipe *recipe, const char *text, struct error *err)
{
    const char *equals = strrchr(text, '=');
    if (!equals || equals == text)
        return fail_usage(err, "type rule '%s': expected REGEX=TYPE", text);
    APPEND(recipe->rules, recipe->rule_count, (struct type_rule){.text = alloc_printf("%s", text)});
    struct type_rule *rule = &recipe->rules[recipe->rule_count - 1];
    for (char *c = rule->text; *c; c++) /* an escape keeps its case, and so its meaning */
        *c = c > rule->text && c[-1] == '\\' ? *c : (char)tolower((unsigned char)*c);

    if (recipe_parse_type(equals + 1, &rule->type, err) &&
        regex_compile(&rule->pattern, (struct span){rule->text, (size_t)(equals - text)}, err))
        return true;
    err->usage = true;
    return fail_in(err, "type rule '%s'", text);
}

bool recipe_add_rule_file(struct recipe *recipe, const char *path, struct error *err)
{
    struct text contents = {0};
    bool ok = file_load(path, MAX_RULE_FILE, &contents, err) &&
              ((utf8_valid(text_span(&contents)) && strlen(contents.data) == contents.size) ||
               fail(err, "%s: is not UTF-8 text", path));
    char *rest = ok ? contents.data + (contents.size - utf8_without_mark(text_span(&contents)).size) : NULL;
    for (const char *word; ok && (word = strsep(&rest, " \t\r\n"));)
        ok = !*word || recipe_add_rule(recipe, word, err) || fail_in(err, "%s", path);
    text_free(&contents);
    return ok;
}

/* MXFP4 is kept in place of any quantized type that would be no smaller. */
static bool keeps_source(const struct recipe *recipe, const struct tensor *tensor, enum type kept, enum type type)
{
    if (recipe->packed == PACKED_KEEP && view_root(tensor->views)->packed)
        return type_is_quantized(kept);
    if (recipe->packed == PACKED_KEEP_FP4)
        return tensor->views->packed && type_is_fp4(kept);
    return kept == TYPE_MXFP4 && !recipe->pure && !recipe->for_kt && type_is_quantized(type) &&
           type_bytes(type_for_row(type, tensor->shape.dims[0]), MAX_BLOCK) >= type_bytes(kept, MAX_BLOCK);
}

static enum type by_mix(const struct recipe *recipe, const struct model *model, const struct tensor *tensor,
                        bool has_imatrix)
{
    enum type kept = keeping_type(model, tensor);
    const struct packed_matrix *packed = view_root(tensor->views)->packed;
    if (recipe->fp8_as_q8 && packed && packed->format.codes == CODES_E4M3)
        return TYPE_Q8_0;
    if (!recipe->mix)
        return kept;
    enum type type = recipe->pure && type_is_quantized(recipe->mix->base)
                         ? recipe->mix->base
                         : mix_type(recipe->mix, model, tensor, has_imatrix);
    return keeps_source(recipe, tensor, kept, type) ? kept : type;
}

/* The nearest type that kt-kernel runs, for rows of this length. */
static enum type for_kt(enum type type, int64_t columns)
{
    enum type fitted = type_for_row(type, columns);
    if (kt_runs_type(fitted))
        return type;
    int bits = type_traits[fitted].bits;
    int64_t bytes = type_bytes(fitted, MAX_BLOCK);
    if (type_is_fp4(fitted))
        return fitted == TYPE_MXFP4 ? TYPE_Q5_0 : TYPE_Q8_0;
    if (columns % MAX_BLOCK)
        return bits <= 4 ? TYPE_Q4_0 : TYPE_Q5_0;
    if (bytes <= type_traits[TYPE_Q3_K].bytes)
        return bytes <= type_traits[TYPE_Q2_K].bytes ? TYPE_Q2_K : TYPE_Q3_K;
    return bits <= 4 ? TYPE_Q4_K : TYPE_Q5_K;
}

/* TYPE_NONE if the user has not set one. */
static enum type named_type(const struct recipe *recipe, const struct model *model, const struct tensor *tensor,
                            enum type by_rule)
{
    if (!tensor_is_matrix(tensor))
        return TYPE_NONE;
    if (tensor->role == T_OUTPUT && recipe->leave_output)
        return keeping_type(model, tensor);
    if (tensor->role == T_EMBEDDING && recipe->embedding_type != TYPE_NONE)
        return recipe->embedding_type;
    return recipe->output_type != TYPE_NONE && tensor == model_head(model) ? recipe->output_type : by_rule;
}

static enum type choose(const struct recipe *recipe, const struct model *model, const struct tensor *tensor,
                        enum type named, bool has_imatrix)
{
    if (!tensor_is_matrix(tensor))
        return model->is_checkpoint ? TYPE_F32 : tensor_type(tensor);
    if (named != TYPE_NONE)
        return named;
    enum type type = by_mix(recipe, model, tensor, has_imatrix);
    return recipe->for_kt && tensor_is_experts(tensor) ? for_kt(type, tensor->shape.dims[0]) : type;
}

/* Gives the rule's type to the matrices that it matches. */
static bool apply_rule(const struct type_rule *rule, const struct model *model, enum type *types, struct error *err)
{
    bool used = false;
    for (int i = 0; i < model->tensor_count; i++) {
        struct span found;
        if (!regex_find(&rule->pattern, span_of(model->tensors[i].name), 0, &found, err))
            return fail_in(err, "type rule '%s'", rule->text);
        if (found.data && tensor_is_matrix(&model->tensors[i])) {
            types[i] = rule->type;
            used = true;
        }
    }
    return used || fail_usage(err, "type rule '%s' matches no weight matrix; --dry-run lists their names", rule->text);
}

static bool name_types(const struct recipe *recipe, const struct model *model, enum type *types, struct error *err)
{
    for (int i = 0; i < model->tensor_count; i++)
        types[i] = TYPE_NONE;
    for (int r = recipe->rule_count - 1; r >= 0; r--)
        if (!apply_rule(&recipe->rules[r], model, types, err))
            return false;
    for (int i = 0; i < model->tensor_count; i++)
        types[i] = named_type(recipe, model, &model->tensors[i], types[i]);
    return true;
}

bool recipe_find_named(const struct recipe *recipe, const struct model *model, bool *named, struct error *err)
{
    enum type *types = alloc_zeroed((size_t)model->tensor_count, sizeof *types);
    bool ok = name_types(recipe, model, types, err);
    for (int i = 0; i < model->tensor_count; i++)
        named[i] = types[i] != TYPE_NONE;
    free(types);
    return ok;
}

static bool check_type(const struct recipe *recipe, const struct model *model, const struct tensor *tensor,
                       enum type type, bool has_imatrix, struct error *err)
{
    if (recipe->for_kt && tensor_is_experts(tensor) && !kt_runs_type(type))
        return fail(err, "%s: kt-kernel has no correct kernel for %s", tensor->name, type_name(type));
    if (type == TYPE_NVFP4 && tensor_type(tensor) == type && keeping_type(model, tensor) != type)
        return fail(err, "%s: llama.cpp would ignore its global scale in NVFP4; choose another type", tensor->name);
    return has_imatrix || tensor->layer == NO_LAYER || tensor_type(tensor) == type ||
           !mix_needs_importance(recipe->mix, type) ||
           fail_usage(err, "%s: %s in %s needs --imatrix or --calibrate", tensor->name, type_name(type),
                      mix_name(recipe->mix).text);
}

bool recipe_apply(const struct recipe *recipe, const struct model *model, bool has_imatrix, enum type *types,
                  struct error *err)
{
    has_imatrix |= recipe->calibrated;
    bool ok = name_types(recipe, model, types, err);
    for (int i = 0; ok && i < model->tensor_count; i++) {
        const struct tensor *tensor = &model->tensors[i];
        types[i] = choose(recipe, model, tensor, types[i], has_imatrix);
        ok = check_type(recipe, model, tensor, type_for_row(types[i], tensor->shape.dims[0]), has_imatrix, err);
    }
    return ok;
}

void recipe_free(struct recipe *recipe)
{
    for (int i = 0; i < recipe->rule_count; i++) {
        free(recipe->rules[i].text);
        regex_free(&recipe->rules[i].pattern);
    }
    free(recipe->rules);
    *recipe = RECIPE_COPY;
}
