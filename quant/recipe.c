#include "quant/recipe.h"

#include "common/memory.h"
#include "quant/solver.h"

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

/* Experts that differ in type fit only in F32. */
static enum type source_type(const struct tensor *tensor)
{
    for (int i = 1; i < tensor->view_count; i++)
        if (tensor->views[i].type != tensor_type(tensor))
            return TYPE_F32;
    return tensor_type(tensor);
}

static enum type choose(const struct recipe *recipe, const struct model *model, const struct tensor *tensor,
                        enum type by_rule, bool has_imatrix)
{
    if (!tensor_is_matrix(tensor))
        return model->is_checkpoint ? TYPE_F32 : tensor_type(tensor);
    if (tensor->role == T_OUTPUT && recipe->leave_output)
        return source_type(tensor);
    if (tensor->role == T_EMBEDDING && recipe->embedding_type != TYPE_NONE)
        return recipe->embedding_type;
    if (tensor == model_head(model) && recipe->output_type != TYPE_NONE)
        return recipe->output_type;
    if (by_rule != TYPE_NONE)
        return by_rule;
    if (!recipe->mix)
        return source_type(tensor);
    return recipe->pure ? recipe->mix->base : mix_type(recipe->mix, model, tensor, has_imatrix);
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

bool recipe_apply(const struct recipe *recipe, const struct model *model, bool has_imatrix, enum type *types,
                  struct error *err)
{
    if (recipe->mix && recipe->mix->needs_imatrix && !has_imatrix)
        return fail_usage(err, "%s needs --imatrix", mix_name(recipe->mix).text);
    for (int i = 0; i < model->tensor_count; i++)
        types[i] = TYPE_NONE;
    for (int r = recipe->rule_count - 1; r >= 0; r--)
        if (!apply_rule(&recipe->rules[r], model, types, err))
            return false;
    for (int i = 0; i < model->tensor_count; i++)
        types[i] = choose(recipe, model, &model->tensors[i], types[i], has_imatrix);
    return true;
}

bool recipe_may_quantize(const struct recipe *recipe, const struct model *model, const struct tensor *tensor,
                         struct error *err)
{
    return recipe->allow_requantize || !type_is_quantized(tensor_type(tensor)) ||
           fail(err,
                "%s: %s: is already %s, and quantizing again adds a second error; start from the original model "
                "or pass --allow-requantize to ingot-quantize",
                model->path, tensor->name, tensor_type_name(tensor));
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
